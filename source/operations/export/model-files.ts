import path from 'node:path';
import {type FloatDtype, torchNames} from '../../checkpoint/dtypes.js';
import {UserError} from '../../checkpoint/errors.js';
import type {Checkpoint, SideFile} from '../../checkpoint/model.js';
import {formatMembers, membersOf} from '../../codecs/json.js';
import {isDirectory, isFile} from '../../storage/files.js';
import {type Config, configName} from '../../formats/hf/config.js';
import {isModelFile, listModelFiles} from '../../formats/reading/side-files.js';

/** The config and tokenizer files of a checkpoint, as they lie in a model directory. Those in `override` come first. */
export function modelFilesOf({sideFiles}: Checkpoint, override?: string): SideFile[] {
	const own = sideFiles.filter(file => isModelFile(file)).map(file => ({...file, name: file.name.replace(/^huggingface\//, '')}))
		.filter(({name}) => /^(?:additional_chat_templates\/)?[^/]+$/.test(name));
	return [...new Map([...own, ...(override === undefined ? [] : filesIn(override))].map(file => [file.name, file])).values()];
}

function filesIn(override: string): SideFile[] {
	const config = isDirectory(override) ? path.join(override, configName) : override;
	if (!isFile(config)) {
		throw new UserError('uncoded', `--config needs a directory with a ${configName}, but there is no ${config}.`);
	}

	const beside = path.basename(config) === configName ? listModelFiles(path.dirname(config)) : [];
	return [...beside, {name: configName, path: config, role: 'config'}];
}

/** The config's text with the model's dtype in it, and everything else as it was. */
export function withDtype({text, values}: Config, dtype: FloatDtype): string {
	const name = torchNames[dtype];
	const present = ['dtype', 'torch_dtype'].filter(key => key in values);
	if (present.length > 0 && present.every(key => values[key] === name)) {
		return text;
	}

	const members = membersOf(text);
	const isSorted = [...members.keys()].every((key, index, keys) => index === 0 || keys[index - 1]! < key);
	// The key was renamed in transformers 4.56.
	const isOld = typeof values['transformers_version'] === 'string' && /^4\.(?:[0-4]?\d|5[0-5])\./.test(values['transformers_version']);
	for (const key of present.length > 0 ? present : [isOld ? 'torch_dtype' : 'dtype']) {
		members.set(key, JSON.stringify(name));
	}

	return `${formatMembers(isSorted ? [...members].toSorted(([a], [b]) => a < b ? -1 : 1) : members)}\n`;
}
