// Diffusers saves the adapters of a whole pipeline in one file, with their settings in its header.
import type {Expression} from '../../core/expression.js';
import {asRecord, parseJson} from '../../formats/codecs/json.js';
import {readSafetensors} from '../../formats/codecs/safetensors.js';
import type {OpenCheckpoint} from '../../formats/format.js';
import {withByteSource} from '../../storage/byte-source.js';
import {basename} from '../../storage/location.js';
import {type LoraSettings, parseLoraSettings} from './settings.js';

export const settingsKey = 'lora_adapter_metadata';

const componentName = /^(?:unet|transformer|text_encoder)(?:_\d)?(?=\.)/;

export type DiffusersLora = {
	path: string;
	/** The parts of the pipeline that it adapts, such as `unet`. Each tensor's name begins with one. */
	components: string[];
	/** Peft's settings, with a component before each key. Older files have none. */
	recorded: {text: string; values: Record<string, unknown>} | undefined;
};

export function readDiffusersLora({fileTable, weights}: OpenCheckpoint): DiffusersLora | undefined {
	const file = fileTable.files.find(({path}) => basename(path).startsWith('pytorch_lora_weights.'));
	if (!file) {
		return undefined;
	}

	const text = file.path.endsWith('.safetensors')
		? withByteSource(file, readSafetensors).metadata?.[settingsKey]
		: undefined;
	return {
		path: file.path,
		components: [...new Set(weights.flatMap(({name}) => componentName.exec(name)?.[0] ?? []))],
		recorded: typeof text === 'string' ? {text, values: asRecord(parseJson(text, file.path))} : undefined,
	};
}

/** `downs` are the component's `lora_A` factors. */
export function settingsOfComponent(lora: DiffusersLora, component: string, downs: Expression[]): LoraSettings {
	const own = Object.entries(lora.recorded?.values ?? {})
		.filter(([key]) => key.startsWith(`${component}.`))
		.map(([key, value]) => [key.slice(component.length + 1), value]);
	// Where nothing is recorded, diffusers takes alpha to be the rank.
	const ranks = [...new Set(downs.map(({shape}) => shape[0]))];
	const implied = {lora_alpha: ranks.length === 1 ? ranks[0] : null};
	return parseLoraSettings(own.length > 0 ? Object.fromEntries(own) : implied, lora.path);
}
