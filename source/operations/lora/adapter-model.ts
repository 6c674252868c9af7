// The directory that `PeftModel.save_pretrained` writes, from a training state.
import {readText, withMembers} from '../../codecs/json.js';
import {readConfig} from '../../formats/hf/config.js';
import {listModelFiles} from '../../formats/reading/side-files.js';
import {adapterFileTensors, derivedConfig} from '../../mappings/lora/extract.js';
import {holdsBase} from '../../mappings/lora/tensors.js';
import type {Model} from '../../mappings/model.js';
import {identifyFamily} from '../../mappings/transformers/index.js';
import {isDirectory} from '../../storage/files.js';
import {readModelFiles} from '../model/files.js';
import {adapterConfigName} from '../model/libraries.js';
import {findRecordedBase} from './base.js';
import {summaryOf} from './describe.js';
import {type Adapter, hasPeftConfig} from './open-adapter.js';

/** `options.base` is recorded as the adapter's base. */
export async function adapterModel(adapter: Adapter, options: {base?: string; config?: string}): Promise<Model> {
	const {checkpoint, tensors} = adapter;
	const {config, files} = readModelFiles(checkpoint, options.config);
	const trainedFrom = config?.values['_name_or_path'];
	const baseName = options.base ?? adapter.settings.base_model_name_or_path ?? (typeof trainedFrom === 'string' ? trainedFrom : null);
	const settings = {...adapter.settings, base_model_name_or_path: baseName};
	const warnings = [...adapter.warnings];

	let text: string;
	if (hasPeftConfig(settings)) {
		const changes = {base_model_name_or_path: baseName, inference_mode: true, lora_alpha: settings.lora_alpha};
		text = withMembers(readText(settings.path!), changes);
	} else {
		const identity = await identifyFamily(config, tensors.weights.map(({name}) => name));
		text = `${JSON.stringify(derivedConfig(tensors, settings, identity?.family && config?.family), undefined, 2)}\n`;
		if (settings.path === undefined && holdsBase(tensors) && tensors.weights.some(({name}) => name.endsWith('.bias'))) {
			warnings.push('The base\'s biases are left out. If they were trained too, give the config with --adapter-config.');
		}
	}

	const resizedRows = resizedVocabulary({...adapter, settings}, config?.values['vocab_size']);
	return {
		tensors: adapterFileTensors(tensors, settings, resizedRows),
		config: undefined,
		files: [...files.filter(file => 'role' in file && file.role === 'tokenizer'), {name: adapterConfigName, text}],
		warnings,
		details: {lora: summaryOf(tensors, settings)},
	};
}

/** The rows of the state's embedding, if the base's config, or else the state's own, has another number. */
function resizedVocabulary(adapter: Adapter, ownSize: unknown): number | undefined {
	const base = findRecordedBase(adapter);
	const baseSize = base !== undefined && isDirectory(base) ? readConfig(listModelFiles(base))?.values['vocab_size'] : ownSize;
	const embedding = adapter.tensors.weights.find(({name}) => /(?:embed_tokens|embed_in|word_embeddings|wte|shared)\.weight$/.test(name));
	const rows = embedding?.shape[0];
	return typeof baseSize === 'number' && rows !== baseSize ? rows : undefined;
}
