// The settings of `generate`. They come from generation_config.json, or without one from config.json.
import {withMembers} from '../formats/codecs/json.js';
import {statedClass, textSetting} from './config.js';
import {generationConfigName, textOf, valuesIn} from './model-files.js';
import type {AccompanyingFile, Model} from './model.js';

export const generationConfigOf = ({files}: Model) => files.find(({name}) => name === generationConfigName);

export function canGenerate(model: Model, className = statedClass(model.config?.values ?? {})): boolean {
	const hasLanguageHead = /CausalLM$|ConditionalGeneration$|LMHeadModel$/.test(className ?? '');
	return hasLanguageHead || generationConfigOf(model) !== undefined;
}

export function generationSetting(model: Model, key: string): unknown {
	const file = generationConfigOf(model);
	return file ? valuesIn(file)[key] : textSetting(model.config, key);
}

// Without a generation config, transformers takes these from config.json. With one, it does not.
const inheritedKeys = ['bos', 'pad', 'decoder_start', 'forced_bos', 'forced_eos'].map(token => `${token}_token_id`);

export function withGenerationSetting(model: Model, change: Record<string, unknown>): AccompanyingFile[] {
	const file = generationConfigOf(model);
	const inherited = inheritedKeys.map(key => [key, textSetting(model.config, key) ?? undefined]);
	const isReadable = file !== undefined && Object.keys(valuesIn(file)).length > 0;
	const text = withMembers(isReadable ? textOf(file) : JSON.stringify(Object.fromEntries(inherited)), change);
	return [...model.files.filter(other => other !== file), {name: generationConfigName, role: 'config', text}];
}
