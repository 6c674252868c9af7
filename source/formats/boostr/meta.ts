// `sharding_meta.json` says how boostr spread the tensors over the ranks.
import * as v from 'valibot';
import {corrupt, incomplete} from '../../core/errors.js';
import {parseJson, readText, withMembers} from '../codecs/json.js';
import {conform, count, namedSchema, worldSize} from '../codecs/schema.js';
import {isFile} from '../../storage/files.js';
import * as path from '../../storage/location.js';

export const metaName = 'sharding_meta.json';

const zeroStrategy = v.object({ZeroPartitioned: v.object({stage: count})});
const sharding = {
	strategy: v.optional(v.union([v.picklist(['Replicated', 'TensorParallel']), zeroStrategy])),
	split_dims: v.nullish(namedSchema(count)),
	owned_params: v.nullish(v.array(v.string())),
};

// The file has those keys either at its top, or in a list with an entry for each rank.
const schema = v.object({world_size: worldSize, shards: v.nullish(v.array(v.object(sharding))), ...sharding});

export type Meta = {
	path: string;
	worldSize: number;
	strategy: 'Replicated' | 'TensorParallel' | 'ZeroPartitioned';
	/** For each tensor that is sliced, the axis. */
	splitAxes: Map<string, number>;
	/** The parameters that rank 0 owns. */
	owned: string[];
	/** The file's text for other ranks, given the parameters that each owns. It keeps the form that was read. */
	rewrite: (ownedByRank: string[][]) => string;
};

export function readMeta(directory: string): Meta {
	const file = path.join(directory, metaName);
	if (!isFile(file)) {
		throw incomplete(file, 'is missing, and without it the ranks\' parts cannot be joined.');
	}

	const text = readText(file);
	const meta = conform(schema, parseJson(text, file), file);
	// Rank 0 writes the whole list, and knows only its own entry.
	const entry = meta.strategy === undefined ? meta.shards?.[0] ?? meta : meta;
	const {strategy} = entry;
	const splitAxes = entry.split_dims ?? new Map<string, number>();
	if (strategy === undefined) {
		throw corrupt(file, 'names no strategy.');
	}

	if (strategy === 'TensorParallel' && splitAxes.size === 0) {
		throw corrupt(file, 'says TensorParallel but has no split_dims, so nothing tells which tensors are slices.');
	}

	return {
		path: file,
		worldSize: meta.world_size,
		strategy: typeof strategy === 'string' ? strategy : 'ZeroPartitioned',
		splitAxes: strategy === 'TensorParallel' ? splitAxes : new Map<string, number>(),
		owned: entry.owned_params ?? [],
		rewrite(ownedByRank) {
			const changes: Record<string, unknown> = {world_size: ownedByRank.length};
			if (meta.shards) {
				changes['shards'] = ownedByRank.map((names, rank) => ({
					world_size: ownedByRank.length,
					rank,
					owned_params: names,
					strategy,
					split_dims: Object.fromEntries(splitAxes),
				}));
			}

			if (meta.owned_params) {
				changes['owned_params'] = ownedByRank[0];
			}

			return withMembers(text, changes);
		},
	};
}
