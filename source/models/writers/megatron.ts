// A DCP with what Megatron needs to load the weights from it. It has no optimizer, RNG or data loader state.
import type {Expression, Header} from '../../core/expression.js';
import {type Output, type Segment, copiedOutput, textOutput} from '../../engine/plan.js';
import {Float, dict} from '../../formats/codecs/pickle/values.js';
import {archiveOutput, archiveSegments} from '../../formats/codecs/torch/write.js';
import type {OpenCheckpoint} from '../../formats/format.js';
import {describeFile} from '../../storage/files.js';
import {basename, dirname, join} from '../../storage/location.js';
import {toMegatron} from '../pretraining/megatron/convert.js';
import {
	backendsFile, commonStateFile, commonStateKey, isIterationName, runConfigFile, trackerFile,
} from '../pretraining/megatron/files.js';
import {dcpFiles} from './dcp-files.js';
import {
	type LoadInstructions, type WriterOptions, type WriteRequest, type WrittenFiles, requireConfig,
} from './writer.js';

const backends = {
	sharded_backend: 'torch_dist',
	sharded_backend_version: 1,
	common_backend: 'torch',
	common_backend_version: 1,
};

type MegatronWeights = {
	tensors: Expression[];
	/** The save of Megatron's that they come from, if any. Its keys and its settings are kept. */
	source?: OpenCheckpoint;
	/** The flags that describe the model to Megatron. */
	flags?: string[];
	/** Which releases take those flags. */
	note?: string;
};

export default function writeMegatron(request: WriteRequest): WrittenFiles {
	const {model} = request;
	return megatronCheckpoint(toMegatron(model.tensors, requireConfig(model, 'megatron')), request);
}

/** The destination becomes a directory for `--load`, unless its name says that it is one checkpoint within such. */
export function megatronCheckpoint(weights: MegatronWeights, options: WriterOptions): WrittenFiles {
	const {tensors, source} = weights;
	const objects = source ? modelObjects(source) : emptyExtraStates(tensors);
	const outputs = [
		...dcpFiles({tensors, source, objects}, options),
		textOutput(backendsFile, JSON.stringify(backends)),
		...(source ? settingsFiles(source) : []),
	];
	if (!objects.has(commonStateKey) && !outputs.some(({name}) => name === commonStateFile)) {
		// Every release reads this file. `args` are left out, since Megatron takes all of them or none.
		outputs.push(archiveOutput(commonStateFile, dict({checkpoint_version: new Float(3), iteration: 0})));
	}

	const instructions = megatronInstructions(options.destination, weights);
	const written = {outputs, tensors: tensors.length, instructions};
	if (isIterationName(basename(options.destination))) {
		return written;
	}

	const released = outputs.map(output => ({...output, name: `release/${output.name}`}));
	return {...written, outputs: [...released, textOutput(trackerFile, 'release')], folder: 'release/'};
}

// Without --finetune, Megatron would also look for the optimizer, or go on from the source's place in the data.
function megatronInstructions(destination: string, {flags = [], note}: MegatronWeights): LoadInstructions {
	const heading = 'Start Megatron with:';
	const name = basename(destination);
	if (!isIterationName(name)) {
		return {heading, flags: ['--load', destination, '--finetune', ...flags], note};
	}

	const parent = dirname(destination);
	const iteration = name.replace(/^iter_0*(?=\d)/, '');
	const tracker = `${join(parent, trackerFile)} must say ${iteration}. ckptop has not changed it.`;
	return {heading, flags: ['--load', parent, '--finetune', ...flags], note: note ? `${tracker} ${note}` : tracker};
}

// Copied byte for byte, they suit whichever layer spec saved them, and `args` stay for a later export.
function modelObjects({objects}: OpenCheckpoint): Map<string, Segment[]> {
	const kept = [...objects ?? []].filter(([key]) => key === commonStateKey || key.includes('._extra_state/'));
	return new Map(kept.map(([key, object]) => [key, [object.segment()]]));
}

function settingsFiles({path}: OpenCheckpoint): Output[] {
	return [commonStateFile, runConfigFile].flatMap(name => {
		const file = describeFile(join(path, name));
		return file ? [copiedOutput(name, file)] : [];
	});
}

/**
Megatron asks for an `_extra_state` entry of many modules, though only FP8 training keeps anything in one.
Which modules those are depends on the layer spec, so each module gets an entry. The alternative is to load with
`--dist-ckpt-strictness log_unexpected`, which would also forgive a missing weight.
*/
function emptyExtraStates(tensors: Header[]): Map<string, Segment[]> {
	const empty = archiveSegments([null]);
	const keys = tensors.flatMap(({name, shape}) => {
		const module = /^(decoder\..+)\.weight$/.exec(name)?.[1];
		if (module === undefined) {
			return [];
		}

		// The axes before those of the module's own weight number the layers and the experts.
		const counts = shape.slice(0, module.endsWith('layernorm') ? -1 : -2);
		const modules = new Set([module, module.replace(/linear_proj$/, 'core_attention')]);
		return [...modules].flatMap(each => shardNames(counts).map(shard => `${each}._extra_state/${shard}`));
	});
	return new Map(keys.map(key => [key, empty]));
}

/** For 2 layers of 8 experts: `shard_0.0_2.8` to `shard_1.7_2.8`. */
function shardNames(counts: number[]): string[] {
	const grid = counts.length > 0 ? counts : [1];
	let positions: number[][] = [[]];
	for (const count of grid) {
		positions = positions.flatMap(position => Array.from({length: count}, (_, index) => [...position, index]));
	}

	return positions.map(position => `shard_${position.join('.')}_${grid.join('.')}`);
}
