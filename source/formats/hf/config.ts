import {corrupt, unlessDamaged} from '../../checkpoint/errors.js';
import type {Checkpoint, SideFile} from '../../checkpoint/model.js';
import {isRecord, parseJson, readText} from '../../codecs/json.js';
import * as path from '../../storage/location.js';

/** A transformers config.json. `family` is its `model_type`. */
export type Config = {text: string; values: Record<string, unknown>; family: string | undefined};

export const configName = 'config.json';

export function readConfig(files: SideFile[]): Config | undefined {
	const file = files.find(({name}) => name === configName || name === `huggingface/${configName}`);
	if (!file) {
		return undefined;
	}

	const text = readText(file.path);
	const values = parseJson(text, file.path);
	if (!isRecord(values)) {
		throw corrupt(file.path, 'is not a JSON object.');
	}

	return {text, values, family: typeof values['model_type'] === 'string' ? values['model_type'] : undefined};
}

/** The model's family, if it is known. A damaged config does not prevent describing a checkpoint, so it is ignored. */
export function familyOf({details, sideFiles}: Checkpoint): string | undefined {
	return details['export_family'] as string | undefined ?? unlessDamaged(() => readConfig(sideFiles))?.family;
}

/** The config.json in a directory, or undefined if it is absent or damaged. */
export function configIn(directory: string): Config | undefined {
	const file: SideFile = {name: configName, path: path.join(directory, configName), role: 'config'};
	return unlessDamaged(() => readConfig([file]));
}
