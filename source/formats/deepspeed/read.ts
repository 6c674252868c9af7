// The `deepspeed` format: a tag directory, on its own or inside a save of the Trainer or of accelerate.
import {largest} from '../../core/box.js';
import {corrupt, incomplete} from '../../core/errors.js';
import {isCount, limits, requireWithin} from '../../core/limits.js';
import {type Value, asList, asNumber, lookUp} from '../codecs/pickle/values.js';
import {listDirectory} from '../../storage/files.js';
import * as path from '../../storage/location.js';
import type {CheckpointContents, Component, Format, OpenCheckpoint, OpenOptions} from '../format.js';
import {indexName} from '../hf/files.js';
import {leavesOf} from '../nested/leaves.js';
import {readState} from '../nested/state.js';
import {takeArchive, takeFile} from '../reading/add-files.js';
import {CheckpointBuilder} from '../reading/builder.js';
import {type Tag, holdsStateFiles, modelFile, nestedTag, optimizerFile, sharedModelName, stateFile} from './files.js';
import {readFlatGroups} from './model-files.js';
import {usesNvme} from './nvme.js';
import {readUnconvertible} from './read-unconvertible.js';
import {readUniversal} from './read-universal.js';
import {readZero} from './read-zero.js';
import {countModelParallelRanks, findParallelism, findUnsupportedSetting, isEnabled} from './settings.js';

export const deepspeed: Format = {
	name: 'deepspeed',
	claims: (names, directory) => holdsStateFiles(names) || nestedTag(names, directory) !== undefined,
	parts: stateFile,
	layout: {
		signature: /^(?:(?:bf16_)?zero_pp_rank_\d+_?)?mp_rank_\d+_(?:model|optim)_states\.pt$/,
		files: [
			[modelFile, 'weights'],
			[/^(?:layer_\d+(?:-model_\d+)?-|(?:layer_\d+_)?expert_\d+_mp_rank_\d+_)model_states\.pt$/, 'weights'],
			[/^(?:(?:bf16_)?zero_pp_rank_\d+_?|expp_rank_\d+_)?mp_rank_\d+_optim_states\.pt$/, 'optimizer'],
		],
		nestedFiles: [
			[/^zero\/[^/]+\/fp32\.pt$/, 'weights'],
			[/^zero\/(?:optimizer_state|[^/]+\/(?:exp_avg|exp_avg_sq|step|momentum_buffer))\.pt$/, 'optimizer'],
		],
	},
	hasKeys: true,
	open,
};

// The Trainer may save a gathered copy of the model beside the tag. It is rounded, so it is neither read nor carried.
const dataNames = [stateFile, indexName, /\.safetensors$|model.*\.bin$/, /^latest|^zero_to_(?:fp32|torch)\.py$/];

const embeddedKeys: Array<[Component, string]> = [['scheduler', 'lr_scheduler'], ['dataloader', 'data_sampler']];

function open(directory: string, options: OpenOptions): OpenCheckpoint {
	const builder = new CheckpointBuilder();
	const names = listDirectory(directory);
	const nested = holdsStateFiles(names) ? undefined : nestedTag(names, directory);
	const tag = openTag(builder, path.join(directory, nested ?? ''));
	const contents = readTag(builder, tag, options);
	const steps = asNumber(lookUp(tag.model, 'global_steps'));
	return builder.finish({
		format: 'deepspeed',
		path: directory,
		embedded: embeddedKeys.filter(([, key]) => isEnabled(lookUp(tag.model, key))).map(([component]) => component),
		...contents,
		step: isCount(steps) ? steps : options.stepByName,
		isData: name => dataNames.some(pattern => pattern.test(name)),
	});
}

function openTag(builder: CheckpointBuilder, directory: string): Tag {
	const names = listDirectory(directory);
	const first = names.find(name => modelFile.test(name));
	if (first === undefined) {
		const statement = 'is missing, and no other model file says which parameters there are.';
		throw incomplete(path.join(directory, sharedModelName), statement);
	}

	const file = {rank: Number(modelFile.exec(first)![1] ?? 0), path: path.join(directory, first)};
	return {directory, names, modelFile: file, model: takeArchive(builder, takeFile(builder, file))};
}

function readTag(builder: CheckpointBuilder, tag: Tag, options: OpenOptions): CheckpointContents {
	const optimizerNames = tag.names.filter(name => optimizerFile.test(name));
	if (optimizerNames.length === 0 && tag.names.includes('zero')) {
		return readUniversal(builder, tag);
	}

	const optimizer = peekAtOptimizer(tag, optimizerNames);
	const worldSize = findWorldSize(tag, optimizerNames, optimizer);
	const flatGroups = readFlatGroups(tag);
	builder.unconvertible = findParallelism(tag) ?? (flatGroups && findUnsupportedZero(tag, optimizer, worldSize));
	if (builder.unconvertible !== undefined) {
		return readUnconvertible(builder, tag, worldSize, options);
	}

	if (flatGroups) {
		return readZero(builder, tag, flatGroups, worldSize);
	}

	if (optimizerNames.length > 0) {
		throw corrupt(tag.modelFile.path, 'has no list of param_shapes, so the flat groups cannot be taken apart.');
	}

	// Without ZeRO, the model file is an ordinary nested state dict.
	return {...readState(builder, leavesOf(builder, tag.model, tag.modelFile.path), {key: options.key}), worldSize};
}

/** One rank's `optimizer_state_dict`, to learn the layout from. Damage is left for the real reading to report. */
function peekAtOptimizer(tag: Tag, [name]: string[]): Value | undefined {
	const scratch = new CheckpointBuilder();
	const read = (): Value => takeArchive(scratch, takeFile(scratch, {path: path.join(tag.directory, name!)}));
	return name === undefined ? undefined : lookUp(scratch.attempt(read), 'optimizer_state_dict');
}

/** The number of partitions of each flat group. Stage 3 records one number for all. */
function partitionCounts(optimizer: Value | undefined): number[] {
	const counts = lookUp(optimizer, 'partition_count');
	return (asList(counts) ?? [counts]).filter(count => isCount(count));
}

function findWorldSize(tag: Tag, optimizerNames: string[], optimizer: Value | undefined): number {
	const stated = asNumber(lookUp(tag.model, 'dp_world_size'));
	const partitions = largest(partitionCounts(optimizer));
	const byNames = largest(optimizerNames.map(name => Number(optimizerFile.exec(name)![2]))) + 1;
	// Where both records agree, a file of a higher rank is left over from an earlier save, and DeepSpeed ignores it.
	const recordsAgree = partitions > 0 && stated === partitions;
	const worldSize = recordsAgree ? partitions : Math.max(byNames, partitions, isCount(stated) ? stated : 1);
	requireWithin(tag.modelFile.path, 'ranks', worldSize * countModelParallelRanks(tag.model), limits.worldSize);
	return worldSize;
}

function findUnsupportedZero(tag: Tag, optimizer: Value | undefined, worldSize: number): string | undefined {
	if (usesNvme(tag)) {
		return 'its optimizer was offloaded to NVMe, so its weights lie in raw swap files';
	}

	const count = partitionCounts(optimizer).find(each => each !== worldSize);
	return findUnsupportedSetting(tag.model, optimizer)
		?? (count === undefined ? undefined : `its partition_count is ${count}, but it has ${worldSize} ranks`);
}
