import {DamageError, corrupt} from '../../checkpoint/errors.js';
import type {Checkpoint, SideFile} from '../../checkpoint/model.js';
import {isRecord, parseJson, readText} from '../../codecs/json.js';

/** A transformers config.json. */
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

/** For describing a checkpoint, which a damaged config should not prevent. */
export function familyOf({details, sideFiles}: Checkpoint): string | undefined {
	try {
		return details['export_family'] as string | undefined ?? readConfig(sideFiles)?.family;
	} catch (error) {
		if (error instanceof DamageError) {
			return undefined;
		}

		throw error;
	}
}
