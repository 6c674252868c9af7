import path from 'node:path';
import * as v from 'valibot';
import {corrupt, incomplete} from '../../checkpoint/errors.js';
import {parseJson, readText, withMembers} from '../../codecs/json.js';
import {
	conform, count, named, worldSize,
} from '../../codecs/schema.js';
import {isFile} from '../../storage/files.js';

export const metaName = 'sharding_meta.json';

const sharding = {
	strategy: v.optional(v.union([v.picklist(['Replicated', 'TensorParallel']), v.object({ZeroPartitioned: v.object({stage: count})})])),
	split_dims: v.nullish(named(count)),
	owned_params: v.nullish(v.array(v.string())),
};

const schema = v.object({world_size: worldSize, shards: v.nullish(v.array(v.object(sharding))), ...sharding});

export type Meta = {
	worldSize: number;
	strategy: 'Replicated' | 'TensorParallel' | 'ZeroPartitioned';
	splitAxes: Map<string, number>;
	/** What rank 0 says that it owns. */
	owned: string[];
	/** The file for another world size, in the form that was read. */
	rewritten: (owned: string[][]) => string;
};

export function readMeta(directory: string): Meta {
	const file = path.join(directory, metaName);
	if (!isFile(file)) {
		throw incomplete(file, 'is missing, and without it the ranks\' parts cannot be joined.');
	}

	const text = readText(file);
	const meta = conform(schema, parseJson(text, file), file);
	// In the list form only rank 0's entry is real.
	const {strategy, split_dims: splits, owned_params: owned} = meta.strategy === undefined ? meta.shards?.[0] ?? meta : meta;
	if (strategy === undefined) {
		throw corrupt(file, 'names no strategy.');
	}

	if (strategy === 'TensorParallel' && !splits?.size) {
		throw corrupt(file, 'says TensorParallel but has no split_dims, so nothing tells which tensors are slices.');
	}

	return {
		worldSize: meta.world_size,
		strategy: typeof strategy === 'string' ? strategy : 'ZeroPartitioned',
		splitAxes: strategy === 'TensorParallel' ? splits! : new Map<string, number>(),
		owned: owned ?? [],
		rewritten(lists) {
			const shards = lists.map((names, rank) => ({
				world_size: lists.length, rank, owned_params: names, strategy, split_dims: Object.fromEntries(splits ?? []),
			}));
			return withMembers(text, {world_size: lists.length, ...(meta.shards ? {shards} : {}), ...(meta.owned_params ? {owned_params: lists[0]} : {})});
		},
	};
}

/** The parameter of an optimizer's `NAME.FIELD`. The fields vary with the release and the optimizer: `m`, `exp_avg`, `master` and more. */
export const parameterOf = (name: string): string => name.replace(/\.[^.]*$/, '');
