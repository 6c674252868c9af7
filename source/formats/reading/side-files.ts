// The files beside a checkpoint's data, which a reshard copies along. Their roles here go by words in their names,
// so that a receipt can say what became of them. What may be deleted is decided by the inventory, on exact names.
import type {SideFile} from '../../core/checkpoint.js';
import {linkStatOf, listDirectory, statOf} from '../../storage/files.js';
import {basename, join} from '../../storage/location.js';

const dataloaderWord = /data_?loader|energon/;

const rolesByName: Array<[SideFile['role'], RegExp]> = [
	['config', /^(?:generation_|adapter_)?config\.json$/],
	['config', /^(?:configuration|modeling)_\w+\.py$/],
	['tokenizer', /^(?:tokenizer.*|vocab\.\w+|merges\.txt|chat_template\.\w+|.+\.(?:model|tiktoken|spm))$/],
	['tokenizer', /^(?:special_tokens_map|added_tokens|tekken|\w*processor_config)\.json$/],
	['tokenizer', /^(?:tokenization|\w*processing)_\w+\.py$/],
	['scheduler', /scheduler/],
	['rng', /(?:^|[^a-z])rng|^random_states/],
	['dataloader', /^data(?:_\d+)?\.pt$|^sampler|^dl_state_dict/],
];

/** `name` is relative to the checkpoint, and may include folders. */
export function roleOf(name: string): SideFile['role'] {
	if (name.includes('additional_chat_templates/')) {
		return 'tokenizer';
	}

	const role = rolesByName.find(([, pattern]) => pattern.test(basename(name)))?.[0];
	return role ?? (dataloaderWord.test(name) ? 'dataloader' : 'other');
}

export const isModelFile = ({role}: SideFile): boolean => role === 'config' || role === 'tokenizer';

export type SideFileOptions = {
	/** Whether an entry, by its relative name, is the checkpoint's own data. */
	isData: (name: string) => boolean;
	/** Enters every folder. By default only well-known ones are entered, since others may hold logs or other saves. */
	isDeep?: boolean;
};

export function listSideFiles(directory: string, options: SideFileOptions, folder = ''): SideFile[] {
	return listDirectory(join(directory, folder)).flatMap(entry => {
		const name = folder === '' ? entry : `${folder}/${entry}`;
		const path = join(directory, name);
		const kind = entry.startsWith('.') || options.isData(name) ? undefined : statOf(path)?.kind;
		if (kind !== 'directory') {
			return kind === 'file' ? [{name, path, role: roleOf(name)}] : [];
		}

		const isWanted = options.isDeep === true || dataloaderWord.test(name) || name === 'additional_chat_templates';
		// A link to a directory could lead in a circle.
		return isWanted && linkStatOf(path)?.kind !== 'link' ? listSideFiles(directory, options, name) : [];
	});
}

/** The config and tokenizer files in a directory. */
export function listModelFiles(directory: string): SideFile[] {
	return listSideFiles(directory, {isData: () => false}).filter(file => isModelFile(file));
}
