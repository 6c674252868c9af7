// The directory that `PeftModel.save_pretrained` writes, from a training state.
import {asRecord, readText, withMembers} from '../../formats/codecs/json.js';
import {type Config, readConfig} from '../../formats/hf/config.js';
import {listModelFiles} from '../../formats/reading/side-files.js';
import {adapterFileTensors, derivedConfig} from './extract.js';
import {type AdapterTensors, holdsBase} from './tensors.js';
import type {Model} from '../model.js';
import {identifyFamily} from '../transformers/index.js';
import {isDirectory} from '../../storage/files.js';
import {readModelFiles} from '../model-files.js';
import {adapterConfigName} from '../writers/libraries.js';
import {findRecordedBase} from './base.js';
import {summaryOf} from './describe.js';
import {type Adapter, hasPeftConfig} from './adapter.js';

/** `options.base` is recorded as the adapter's base. */
export async function adapterModel(adapter: Adapter, options: {base?: string; config?: string}): Promise<Model> {
	const {checkpoint, tensors} = adapter;
	const {config, files} = readModelFiles(checkpoint, options.config);
	const trainedFrom = typeof config?.values['_name_or_path'] === 'string' ? config.values['_name_or_path'] : null;
	const baseName = options.base ?? adapter.settings.base_model_name_or_path ?? trainedFrom;
	const settings = {...adapter.settings, base_model_name_or_path: baseName};
	const warnings = [...adapter.warnings];

	let text: string;
	if (hasPeftConfig(settings)) {
		const changes = {base_model_name_or_path: baseName, inference_mode: true, lora_alpha: settings.lora_alpha};
		text = withMembers(readText(settings.path!), changes);
	} else {
		const identity = await identifyFamily(config, tensors.weights.map(({name}) => name));
		const derived = derivedConfig(tensors, settings, identity?.family && config?.family);
		text = `${JSON.stringify(derived, undefined, 2)}\n`;
		const hasBaseBiases = holdsBase(tensors) && tensors.weights.some(({name}) => name.endsWith('.bias'));
		if (settings.path === undefined && hasBaseBiases) {
			warnings.push('The base\'s biases are left out. If they were trained too, add --adapter-config.');
		}
	}

	const base = findRecordedBase({...adapter, settings});
	const baseConfig = base !== undefined && isDirectory(base) ? readConfig(listModelFiles(base)) : undefined;
	if (!baseConfig && holdsBase(tensors)) {
		warnings.push('The base is not at hand, so its vocabulary is taken to be unchanged. --base lets ckptop check.');
	}

	const resizedRows = resizedVocabulary(tensors, baseConfig ?? config);
	return {
		tensors: adapterFileTensors(tensors, settings, resizedRows),
		config: undefined,
		files: [...files.filter(file => 'role' in file && file.role === 'tokenizer'), {name: adapterConfigName, text}],
		warnings,
		details: {lora: summaryOf(tensors, settings)},
	};
}

const embeddingName = /(?:embed_tokens|embed_in|word_embeddings|wte|shared)\.weight$/;

/** The rows of the state's embedding, if the config has another number. */
function resizedVocabulary({weights}: AdapterTensors, config: Config | undefined): number | undefined {
	const stated = config?.values['vocab_size'] ?? asRecord(config?.values['text_config'])['vocab_size'];
	const rows = weights.find(({name}) => embeddingName.test(name))?.shape[0];
	return typeof stated === 'number' && rows !== stated ? rows : undefined;
}
