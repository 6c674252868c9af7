// A model is often published, so the paths that older transformers recorded in its configs are left out.
import {tolerate} from '../../core/tolerate.js';
import {asRecord, formatMembers, membersOf, readText} from '../../formats/codecs/json.js';
import {withSetting} from '../config.js';
import type {AccompanyingFile, SavedModel} from '../model.js';

/** Loading sets each of these afresh. */
const recordedPaths = new Set(['_name_or_path', 'name_or_path', 'special_tokens_map_file', 'tokenizer_file']);

const isAbsolute = (value: unknown): boolean => typeof value === 'string' && value.startsWith('/');

export function withoutLocalPaths(model: SavedModel): SavedModel {
	let {config} = model;
	for (const path of pathsIn(config?.values)) {
		config = withSetting(config!, path, undefined);
	}

	return {...model, config, files: model.files.map(file => withoutPathsIn(file))};
}

function pathsIn(section: unknown): string[][] {
	return Object.entries(asRecord(section)).flatMap(([key, value]) => recordedPaths.has(key) && isAbsolute(value)
		? [[key]]
		: pathsIn(value).map(path => [key, ...path]));
}

function withoutPathsIn(file: AccompanyingFile): AccompanyingFile {
	if (file.name !== 'tokenizer_config.json') {
		return file;
	}

	// A damaged file that the user has allowed is copied as it is.
	const members = tolerate(() => [...membersOf('text' in file ? file.text : readText(file.path))]) ?? [];
	const kept = members.filter(([key, json]) => !(recordedPaths.has(key) && json.startsWith('"/')));
	return kept.length === members.length ? file : {name: file.name, text: `${formatMembers(kept)}\n`};
}
