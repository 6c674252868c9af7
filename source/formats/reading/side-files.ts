import fs from 'node:fs';
import path from 'node:path';
import {DamageError} from '../../checkpoint/errors.js';
import type {SideFile} from '../../checkpoint/model.js';
import {readJson} from '../../codecs/json.js';
import {isCutSignature, isZip} from '../../codecs/signatures.js';
import {readHead} from '../../storage/byte-source.js';
import {
	attempt, describeFile, listDirectory, statOf,
} from '../../storage/files.js';
import type {CheckpointBuilder} from './builder.js';
import {takeContainer, takeFile} from './add-files.js';

const roles: Array<[SideFile['role'], RegExp]> = [
	['config', /^(?:(?:generation_|adapter_)?config\.json|(?:configuration|modeling)_\w+\.py)$/],
	['tokenizer', /^(?:tokenizer.*|vocab\.\w+|merges\.txt|(?:special_tokens_map|added_tokens|tekken|\w*processor_config)\.json|chat_template\.\w+|.+\.(?:model|tiktoken|spm)|(?:tokenization|\w*processing)_\w+\.py)$/],
	['scheduler', /scheduler/],
	['rng', /(?:^|[^a-z])rng|^random_states/],
	['dataloader', /data_?loader|^data\.pt$|^sampler|^dl_state_dict|energon/],
];

export function roleOf(name: string): SideFile['role'] {
	if (name.includes('additional_chat_templates/')) {
		return 'tokenizer';
	}

	return roles.find(([, pattern]) => pattern.test(path.basename(name)))?.[0] ?? (/data_?loader|energon/.test(name) ? 'dataloader' : 'other');
}

export const isModelFile = ({role}: SideFile): boolean => role === 'config' || role === 'tokenizer';

export type SideFileOptions = {
	/** Entries that are the checkpoint's data, by their path within the directory. */
	isData: (name: string) => boolean;
	/** A trainer's directory may also hold logs or other checkpoints, so by default only well-known subdirectories are entered. */
	isDeep?: boolean;
};

const knownDirectory = /data_?loader|energon|^additional_chat_templates$/;

export function listSideFiles(directory: string, options: SideFileOptions, within = ''): SideFile[] {
	return listDirectory(path.join(directory, within)).flatMap(entry => {
		const name = path.posix.join(within, entry);
		const file = path.join(directory, name);
		const stats = entry.startsWith('.') || options.isData(name) ? undefined : statOf(file);
		if (stats?.isDirectory()) {
			const isWanted = options.isDeep === true || knownDirectory.test(name);
			// A link to a directory could lead in a circle.
			return isWanted && !attempt('read', file, () => fs.lstatSync(file)).isSymbolicLink() ? listSideFiles(directory, options, name) : [];
		}

		return stats?.isFile() ? [{name, path: file, role: roleOf(name)}] : [];
	});
}

/** Lists the side files, and has the checksums checked of those that a resume needs. */
export function takeSideFiles(builder: CheckpointBuilder, directory: string, options: SideFileOptions): SideFile[] {
	const files = listSideFiles(directory, options);
	for (const {path: file, role} of files) {
		const isNeeded = ['scheduler', 'rng', 'dataloader'].includes(role) || /^(?:training_args|scaler)\./.test(path.basename(file));
		const described = isNeeded && /\.(?:pt|pth|bin|pkl)$/.test(file) ? describeFile(file) : undefined;
		const head = described && readHead(described, 4);
		if (head && (isZip(head) || (head.length < 4 && isCutSignature(head)))) {
			builder.attempt(() => {
				takeContainer(builder, takeFile(builder, {path: file}));
			});
		} else if (role === 'config' && file.endsWith('.json')) {
			reportIfCut(builder, file);
		}
	}

	return files;
}

// A config that stops short tells of an unfinished save or copy. Any other flaw in it leaves the weights usable, and is only warned of.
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
export const listModelFiles = (directory: string): SideFile[] => listSideFiles(directory, {isData: () => false}).filter(file => isModelFile(file));
