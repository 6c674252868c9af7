// Each library opens weights only under its own file name.
import {readSafetensors} from '../../formats/codecs/safetensors.js';
import type {OpenCheckpoint} from '../../formats/format.js';
import type {Config} from '../../formats/hf/config.js';
import {withByteSource} from '../../storage/byte-source.js';
import {basename} from '../../storage/location.js';
import {adapterConfigName} from '../lora/settings.js';
import type {Model} from '../model.js';
import {hasAdapterTensors} from '../weight-warnings.js';

export type Library = {
	name: 'transformers' | 'diffusers' | 'peft';
	/** What it calls its weights file, less the extension. */
	stem: string;
	/** For the header of a safetensors file. */
	metadata: Record<string, string>;
	/** An adapter needs no config.json, and cannot be loaded from shards. */
	isAdapter?: boolean;
	/** The size above which it splits the weights. */
	shardSize?: number;
};

const metadata = {format: 'pt'};
const transformers: Library = {name: 'transformers', stem: 'model', metadata, shardSize: 50e9};
const diffusers: Library = {name: 'diffusers', stem: 'diffusion_pytorch_model', metadata, shardSize: 10e9};
const diffusersLora: Library = {name: 'diffusers', stem: 'pytorch_lora_weights', metadata, isAdapter: true};
const peft: Library = {name: 'peft', stem: 'adapter_model', metadata, isAdapter: true};

export function isDiffusersConfig({values, family}: Config): boolean {
	return '_class_name' in values && family === undefined;
}

export function libraryOf(model: Model, {fileTable}: OpenCheckpoint): Library {
	const {config, files, tensors} = model;
	const fileOf = ({stem}: Library) => fileTable.files.find(({path}) => basename(path).split(/[.-]/)[0] === stem);
	const hasAdapters = hasAdapterTensors(tensors);
	const loraFile = fileOf(diffusersLora);
	if (loraFile && hasAdapters) {
		// The header holds the adapter's config.
		const header = loraFile.path.endsWith('.safetensors') ? withByteSource(loraFile, readSafetensors) : undefined;
		return {...diffusersLora, metadata: {...header?.metadata, ...model.metadata, ...metadata}};
	}

	// A PeftModel's whole state dict is not an adapter's file: it has the adapter's name in its keys.
	const hasPeftNames = tensors.some(({name}) => /\.lora_(?:[AB]\.weight|embedding_[AB])$/.test(name));
	const hasAdapterConfig = files.some(({name}) => name === adapterConfigName);
	if (fileOf(peft) ? hasAdapterConfig || hasAdapters : hasAdapterConfig && hasPeftNames) {
		return peft;
	}

	const isDiffusers = config ? isDiffusersConfig(config) : fileOf(diffusers) !== undefined;
	return isDiffusers ? diffusers : transformers;
}
