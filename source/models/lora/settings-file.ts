// Where an adapter's settings are recorded.
import {UserError} from '../../core/errors.js';
import {readJson} from '../../formats/codecs/json.js';
import {type LoraSettings, parseSettings} from './settings.js';
import {isDirectory, isFile} from '../../storage/files.js';
import {dirname, join} from '../../storage/location.js';
import {enclosingSave} from '../../saves/names.js';
import {adapterConfigName} from '../writers/libraries.js';

/** What verl records: only the rank, the task and alpha as a whole number. */
export const verlRecordName = 'lora_train_meta.json';

export const readLoraSettings = (file: string): LoraSettings => parseSettings(readJson(file), file);

/** The fullest record of the adapter in the checkpoint at `path`. `adapter` is its name in a state dict. */
export function findSettingsFile(path: string, adapter = 'default'): string | undefined {
	const directory = isDirectory(path) ? path : dirname(path);
	const directories = [...new Set([directory, enclosingSave(directory)])];
	// PEFT saves every adapter but the default one in a folder of its name.
	const ofNamed = directories.map(each => join(each, adapter, adapterConfigName));
	const names = [adapterConfigName, join('lora_adapter', adapterConfigName), verlRecordName];
	const ofDefault = directories.flatMap(each => names.map(name => join(each, name)));
	return [...ofNamed, ...ofDefault].find(file => isFile(file));
}

/** What --adapter-config names: the file, or a directory that has it. */
export function givenSettingsFile(given: string): string {
	const path = isDirectory(given) ? join(given, adapterConfigName) : given;
	if (!isFile(path)) {
		const message = `--adapter-config needs an ${adapterConfigName}, but there is no ${path}.`;
		throw new UserError('not-found', message, {path});
	}

	return path;
}
