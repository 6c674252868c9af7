import {corrupt, unlessDamaged} from '../../core/errors.js';
import type {Checkpoint, SideFile} from '../../core/checkpoint.js';
import {formatMembers, isRecord, membersOf, parseJson, readText} from '../codecs/json.js';
import * as path from '../../storage/location.js';

/** A transformers config.json. `text` is what to write beside converted weights, and `family` its `model_type`. */
export type Config = {text: string; values: Record<string, unknown>; family: string | undefined};

export const configName = 'config.json';

/** A key that makes transformers load the file that it names, in place of any standard one. */
export const weightsFileKey = 'transformers_weights';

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

	const family = typeof values['model_type'] === 'string' ? values['model_type'] : undefined;
	return {text: weightsFileKey in values ? withoutWeightsFile(text) : text, values, family};
}

// Converted weights get the standard names, so the key would point at a file that is not there.
function withoutWeightsFile(text: string): string {
	return `${formatMembers([...membersOf(text)].filter(([key]) => key !== weightsFileKey))}\n`;
}

/** The model's family, if it is known. A damaged config does not prevent describing a checkpoint, so it is ignored. */
export function familyOf({details, sideFiles}: Checkpoint): string | undefined {
	return details.export_family ?? unlessDamaged(() => readConfig(sideFiles))?.family;
}

/** The config.json in a directory, or undefined if it is absent or damaged. */
export function configIn(directory: string): Config | undefined {
	const file: SideFile = {name: configName, path: path.join(directory, configName), role: 'config'};
	return unlessDamaged(() => readConfig([file]));
}
