// Each library opens weights only under its own file name.
import {readSafetensors} from '../../codecs/safetensors.js';
import type {OpenCheckpoint} from '../../formats/format.js';
import type {Config} from '../../formats/hf/config.js';
import type {Model} from '../../mappings/model.js';
import {withByteSource} from '../../storage/byte-source.js';
import {basename} from '../../storage/location.js';
import {isAdapterTensor} from '../model-warnings.js';
import {type ShardOptions, pytorchMetadata} from './shards.js';

export type Library = Pick<ShardOptions, 'stem' | 'metadata'> & {
	name: 'transformers' | 'diffusers' | 'peft';
	/** The size above which it splits the weights. Absent if it cannot load shards. */
	defaultShardSize?: number;
	/** Whether it loads the weights only with a config.json. */
	needsConfig: boolean;
};

export const adapterConfigName = 'adapter_config.json';

export const isDiffusersConfig = ({values, family}: Config): boolean => '_class_name' in values && family === undefined;

export function libraryOf({config, files, tensors}: Model, {fileTable}: OpenCheckpoint): Library {
	const weightsFile = fileTable.files.find(({path}) => /^(?:adapter_model|diffusion_pytorch_model|pytorch_lora_weights)[.-]/.test(basename(path)));
	const sourceStem = weightsFile && basename(weightsFile.path).split(/[.-]/)[0];
	const hasAdapterTensors = tensors.some(({name}) => isAdapterTensor(name));

	if (sourceStem === 'pytorch_lora_weights' && hasAdapterTensors) {
		// Its header holds the adapter's config.
		const metadata = weightsFile!.path.endsWith('.safetensors') ? withByteSource(weightsFile!, readSafetensors).metadata : {};
		return {name: 'diffusers', stem: sourceStem, metadata: {...metadata, ...pytorchMetadata}, needsConfig: false};
	}

	// A PeftModel's whole state dict has the base too, and the adapter's name in its keys.
	const isSavedAdapter = sourceStem === 'adapter_model' || tensors.some(({name}) => /\.lora_[AB]\.weight$/.test(name));
	const hasAdapterConfig = files.some(({name}) => name === adapterConfigName);
	if (isSavedAdapter && (hasAdapterConfig || (hasAdapterTensors && sourceStem === 'adapter_model'))) {
		return {name: 'peft', stem: 'adapter_model', metadata: pytorchMetadata, needsConfig: false};
	}

	const isDiffusers = config ? isDiffusersConfig(config) : sourceStem === 'diffusion_pytorch_model';
	return isDiffusers
		? {name: 'diffusers', stem: 'diffusion_pytorch_model', metadata: pytorchMetadata, defaultShardSize: 10e9, needsConfig: true}
		: {name: 'transformers', stem: 'model', metadata: pytorchMetadata, defaultShardSize: 50e9, needsConfig: true};
}
