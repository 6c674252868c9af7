import path from 'node:path';
import {largest} from '../../checkpoint/box.js';
import {corrupt, incomplete} from '../../checkpoint/errors.js';
import {isCount, limits, requireWithin} from '../../checkpoint/limits.js';
import {
	type Value, asList, asNumber, lookUp,
} from '../../codecs/pickle/values.js';
import {listDirectory} from '../../storage/files.js';
import type {Format, OpenCheckpoint, OpenOptions} from '../format.js';
import {leavesOf} from '../nested/leaves.js';
import {readState} from '../nested/state.js';
import {stepFromDirectory} from '../step.js';
import {CheckpointBuilder, rankFiles} from '../reading/builder.js';
import {takeSideFiles} from '../reading/side-files.js';
import {takeArchive, takeContainer, takeFile} from '../reading/add-files.js';
import {readTrainerState} from '../reading/trainer-state.js';
import {
	anyFile, holdsStates, modelFile, nestedTag, optimizerFile, parallelismIn,
} from './files.js';
import {readUniversal} from './read-universal.js';
import {readZero} from './read-zero.js';

export const deepspeed: Format = {
	name: 'deepspeed', claims: (names, directory) => holdsStates(names) || nestedTag(names, directory) !== undefined, parts: anyFile, open,
};

type Found = Pick<OpenCheckpoint, 'weights'> & Partial<OpenCheckpoint>;

function open(directory: string, options: OpenOptions): OpenCheckpoint {
	const builder = new CheckpointBuilder();
	const outer = listDirectory(directory);
	const nested = holdsStates(outer) ? undefined : nestedTag(outer, directory);
	const tag = path.join(directory, nested ?? '');
	const record = nested === undefined ? {} : readTrainerState(builder, directory, outer);
	const names = listDirectory(tag);

	const first = names.find(name => modelFile.test(name));
	if (first === undefined) {
		throw incomplete(path.join(tag, 'mp_rank_00_model_states.pt'), 'is missing, and no other model file says which parameters there are.');
	}

	const model = {rank: Number(modelFile.exec(first)![1] ?? 0), path: path.join(tag, first)};
	const root = takeArchive(builder, takeFile(builder, model));
	const found = readTag(builder, {
		tag, names, model, root,
	}, options);
	const steps = asNumber(lookUp(root, 'global_steps'));
	return builder.finish({
		format: 'deepspeed',
		path: directory,
		embedded: (lookUp(root, 'lr_scheduler') ?? null) === null ? [] : ['scheduler'],
		...found,
		step: record.step ?? (isCount(steps) ? steps : stepFromDirectory(tag)),
		loss: record.loss,
		sideFiles: takeSideFiles(builder, directory, {isData: name => anyFile.test(name) || /\.(?:safetensors|index\.json)$|model.*\.bin$|^(?:latest.*|zero_to_fp32\.py)$/.test(name)}),
	});
}

/** A tag directory, and the first of its model files. */
export type Tag = {tag: string; names: string[]; model: {rank: number; path: string}; root: Value};

function readTag(builder: CheckpointBuilder, source: Tag, options: OpenOptions): Found {
	const {tag, names, model, root} = source;
	const optimizerNames = names.filter(name => optimizerFile.test(name));
	const highest = largest(optimizerNames.map(name => Number(optimizerFile.exec(name)![2]))) + 1;
	const stated = asNumber(lookUp(root, 'dp_world_size'));
	const worldSize = Math.max(highest, isCount(stated) ? stated : 1);
	const modelRanks = asNumber(lookUp(root, 'mp_world_size')) ?? 1;
	requireWithin(model.path, 'ranks', worldSize * Math.max(1, modelRanks), limits.worldSize);

	const parallelism = parallelismIn(names) ?? (modelRanks > 1 ? 'model-parallel' : undefined);
	if (parallelism !== undefined) {
		return {...readUnconvertible(builder, source, worldSize, modelRanks), unconvertible: `it is a ${parallelism} DeepSpeed checkpoint, whose files do not say how the parts of the model fit together`};
	}

	if (optimizerNames.length === 0 && names.includes('zero')) {
		return readUniversal(builder, tag);
	}

	if (asList(lookUp(root, 'param_shapes')) === undefined) {
		if (optimizerNames.length > 0) {
			throw corrupt(model.path, 'has no list of param_shapes, so the flat groups cannot be taken apart.');
		}

		// Without ZeRO, the model file is an ordinary state dict.
		return {...readState(builder, leavesOf(builder, root, model.path), {key: options.key}), worldSize};
	}

	return readZero(builder, source, worldSize);
}

function readUnconvertible(builder: CheckpointBuilder, {tag, names, model}: Tag, worldSize: number, modelRanks: number): Found {
	const listed = names.filter(name => anyFile.test(name));
	const padded = (rank: number): string => `mp_rank_${String(rank).padStart(2, '0')}`;
	// Whatever one data-parallel rank has, all must, and so must every model-parallel rank.
	const patterns = new Set(listed.filter(name => optimizerFile.test(name) || modelFile.test(name))
		.flatMap(name => [name, ...Array.from({length: modelRanks}, (_, rank) => name.replace(/mp_rank_\d+/, padded(rank)))])
		.map(name => name.replace(/zero_pp_rank_\d+/, 'zero_pp_rank_#')));
	const wanted = [...patterns].flatMap(pattern => rankFiles(pattern.includes('#') ? worldSize : 1, rank => path.join(tag, pattern.replace('#', String(rank)))));
	const ranks = new Map(builder.present(wanted, worldSize).map(file => [file.path, file.rank]));
	for (const file of listed.map(name => path.join(tag, name)).filter(file => file !== model.path)) {
		builder.attempt(() => {
			takeContainer(builder, takeFile(builder, {path: file, rank: ranks.get(file)}));
		}, ranks.get(file));
	}

	return {weights: [], worldSize, hasOptimizer: listed.some(name => name.endsWith('optim_states.pt'))};
}
