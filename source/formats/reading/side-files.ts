// The files beside a checkpoint's data, which a reshard copies along. Their roles here go by words in their names,
// so that a receipt can say what became of them. What may be deleted is decided by the inventory, on exact names.
import {DamageError} from '../../core/errors.js';
import type {SideFile} from '../../core/checkpoint.js';
import {readJson} from '../codecs/json.js';
import {isCutSignature, isZip} from '../codecs/signatures.js';
import {readHead} from '../../storage/byte-source.js';
import {describeFile, linkStatOf, listDirectory, statOf} from '../../storage/files.js';
import {basename, join} from '../../storage/location.js';
import {takeContainer, takeFile} from './add-files.js';
import type {CheckpointBuilder} from './builder.js';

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

/** Lists the side files, and adds the checksums of those that hold training state to the file table. */
export function takeSideFiles(builder: CheckpointBuilder, directory: string, options: SideFileOptions): SideFile[] {
	const files = listSideFiles(directory, options);
	for (const file of files) {
		if (isStateArchive(file)) {
			builder.attempt(() => {
				takeContainer(builder, takeFile(builder, {path: file.path}));
			});
		} else if (file.role === 'config' && file.name.endsWith('.json')) {
			reportIfCut(builder, file.path);
		}
	}

	return files;
}

/** Whether a file is training state that torch.save wrote, or began to write. */
function isStateArchive({path, role}: SideFile): boolean {
	const hasStateRole = role === 'scheduler' || role === 'rng' || role === 'dataloader';
	const isState = hasStateRole || /^(?:training_args|scaler)\./.test(basename(path));
	const file = isState && /\.(?:pt|pth|bin|pkl)$/.test(path) ? describeFile(path) : undefined;
	const head = file && readHead(file, 4);
	return head !== undefined && (isZip(head) || (head.length < 4 && isCutSignature(head)));
}

// A config that stops short shows an unfinished save or copy. With any other flaw, the weights can still be converted.
function reportIfCut(builder: CheckpointBuilder, file: string): void {
	try {
		readJson(file);
	} catch (error) {
		if (!(error instanceof DamageError)) {
			throw error;
		}

		if (error.problem.status === 'incomplete') {
			builder.report(error);
		}
	}
}

/** The config and tokenizer files in a directory. */
export function listModelFiles(directory: string): SideFile[] {
	return listSideFiles(directory, {isData: () => false}).filter(file => isModelFile(file));
}
