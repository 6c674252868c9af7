// What export and average share: from weights and a config to the files that save_pretrained would write.
import path from 'node:path';
import {volume} from '../../checkpoint/box.js';
import {UserError} from '../../checkpoint/errors.js';
import type {SideFile} from '../../checkpoint/model.js';
import {safetensorsOutput} from '../../codecs/safetensors.js';
import type {Control} from '../../engine/control.js';
import {type Output, textOutput} from '../../engine/plan.js';
import type {OpenCheckpoint} from '../../formats/format.js';
import {type Config, readConfig} from '../../formats/hf/config.js';
import {isTrainerName, trainerState} from '../../formats/reading/trainer-state.js';
import {type Conversion, copiedSideFile} from '../conversion.js';
import {modelWarnings, shortfalls} from '../model-warnings.js';
import {type Exportable, savedForm} from './experts.js';
import {modelFilesOf} from './model-files.js';
import {
	defaultShardSize, inSavingOrder, pytorchMetadata, shardOutputs,
} from './shards.js';
import {findTiedNames} from './ties.js';

export type ModelOptions = {
	destination: string;
	raw?: boolean;
	/** A directory with a config, which replaces the checkpoint's. */
	config?: string;
	maxShardSize?: number;
	verify: boolean;
	/** No tensor is read, so a tie is taken on trust. */
	dryRun?: boolean;
};

export type Model = Pick<Conversion, 'shape' | 'tensors' | 'warnings'> & {outputs: Output[]; config: Config | undefined};

const nativeName = /^tok_embeddings\.|\.attention\.wq\.|\.self_attention\.linear_qkv\.|^(?:language_model\.)?embedding\.word_embeddings\./;

/** The config and tokenizer come from the first of `inputs`. */
export async function layOutModel(inputs: OpenCheckpoint[], weights: Exportable[], options: ModelOptions, control: Control): Promise<Model> {
	const first = inputs[0]!;
	const files = modelFilesOf(first, options.config);
	const config = readConfig(files);
	const isFile = options.destination.endsWith('.safetensors');
	const rules = options.raw ? undefined : config;
	const native = rules?.family === undefined ? undefined : weights.find(({name}) => nativeName.test(name));
	if (native) {
		throw new UserError('uncoded', `The weights have a trainer's own names, such as ${native.name}, which a transformers config does not fit: renaming them alone would load but give wrong logits. --raw exports them as they are.`);
	}

	const warnings = [
		...inputs.flatMap(input => [...input.warnings, ...extentWarnings(input, config)]),
		...modelWarnings(first.weights, config),
		...(config ?? (isFile && options.raw) ? [] : ['There is no config.json, so transformers cannot load the result yet. --config DIR adds one.']),
	];
	const {tied, warnings: tieWarnings} = rules ? await findTiedNames(inputs.map(input => input.weights), rules, options.dryRun ? undefined : control) : {tied: new Set(), warnings: []};
	const kept = inSavingOrder(weights.filter(({name}) => !tied.has(name)));
	const items = kept.flatMap(weight => savedForm(weight, rules?.family));
	const tensors = items.flat();
	requireDistinct(tensors.map(({name}) => name));

	const parameters = kept.reduce((sum, {shape, isBuffer}) => sum + (isBuffer ? 0 : volume(shape)), 0);
	return {
		shape: isFile ? 'file' : 'directory',
		tensors: tensors.length,
		config,
		warnings: [...new Set([...warnings, ...tieWarnings])],
		outputs: isFile
			? [safetensorsOutput(path.basename(options.destination), tensors, pytorchMetadata)]
			: [...shardOutputs(items, options.maxShardSize ?? defaultShardSize, parameters), ...sideOutputs(files, first, options.destination)],
	};
}

function extentWarnings({hasInferredShapes, weights, path: source}: OpenCheckpoint, config: Config | undefined): string[] {
	const [shortfall] = hasInferredShapes ? shortfalls(weights, config) : [];
	if (shortfall !== undefined) {
		throw new UserError('uncoded', `${source} is incomplete: ${shortfall} The last rank's file is probably missing.`);
	}

	return hasInferredShapes && typeof config?.values['vocab_size'] !== 'number'
		? ['These shards do not record the full shapes, so without a config that gives the sizes, ckptop cannot tell whether the last rank\'s file is missing.']
		: [];
}

function requireDistinct(names: string[]): void {
	const seen = new Set<string>();
	const repeated = names.find(name => seen.size === seen.add(name).size);
	if (repeated !== undefined) {
		throw new UserError('uncoded', `Two weights would both be saved as ${repeated}. --raw keeps their own names.`);
	}
}

function sideOutputs(files: SideFile[], {step}: OpenCheckpoint, destination: string): Output[] {
	// A directory of this name counts as unfinished without the Trainer's marker.
	const marker = isTrainerName(path.basename(destination)) ? [textOutput(trainerState, `${JSON.stringify({global_step: step ?? null}, undefined, 2)}\n`)] : [];
	return [...files.map(file => copiedSideFile(file)), ...marker];
}
