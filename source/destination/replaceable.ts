// What --overwrite may delete: one checkpoint or export, and never a directory that merely holds one.
import path from 'node:path';
import {isDirectory, listDirectory} from '../storage/files.js';
import {stateFilesIn} from '../formats/energon/files.js';
import {
	isStandardName, optimizerName, shardName,
} from '../formats/hf/files.js';
import {trackers} from '../trainers/locate.js';
import {locateCheckpoint} from '../trainers/open.js';
import {innerName} from '../formats/step.js';
import {roleOf} from '../formats/reading/side-files.js';
import {nestedTag} from '../formats/deepspeed/files.js';

const companion = /^(?:avg_provenance|train(?:er|ing)_state)\.json$|^(?:training_args\.bin|scaler\.pt|zero_to_fp32\.py|README\.md|\.gitattributes|additional_chat_templates)$/;

/** Why a directory with something in it may not be replaced, if so. */
export function whyNotReplaceable(directory: string): string | undefined {
	const located = locateCheckpoint(directory);
	if (!located || located.format === 'forge') {
		return located ? 'it is a forge repository' : 'it holds other files';
	}

	const names = listDirectory(directory);
	let isOwn: (name: string) => boolean;
	if (located.path !== directory) {
		const inner = new Set([path.relative(directory, located.path).split(path.sep)[0], ...located.otherRoles ?? []]);
		isOwn = name => inner.has(name) ? whyNotReplaceable(path.join(directory, name)) === undefined : trackers.has(name) || isCompanion(name);
	} else if (['hf', 'torch', 'energon'].includes(located.format)) {
		// These have no marker of their own: one such file in a project's directory does not make that a checkpoint.
		const states = new Set(located.format === 'energon' ? stateFilesIn(names, directory).map(file => path.basename(file)) : []);
		isOwn = name => isStandardName(name) || shardName.test(name) || optimizerName.test(name) || states.has(name) || isCompanion(name);
	} else {
		const tag = nestedTag(names, directory);
		isOwn = name => name === tag || innerName.test(name) || (name !== '.git' && !isOtherCheckpoint(path.join(directory, name)));
	}

	const stranger = names.find(name => !isOwn(name));
	return stranger === undefined ? undefined : `it also holds ${stranger}`;
}

// Side files are known by words in their names, which a project's `dataloader.py` has too. Only a model's own remote code travels with it.
function isCompanion(name: string): boolean {
	const isProjectCode = /\.(?:py|sh|ipynb|ya?ml)$/.test(name) && !/^(?:configuration|modeling|tokenization|\w*processing)_/.test(name);
	return companion.test(name) || (roleOf(name) !== 'other' && !isProjectCode);
}

function isOtherCheckpoint(entry: string): boolean {
	const located = isDirectory(entry) ? locateCheckpoint(entry) : undefined;
	return located !== undefined && located.path.startsWith(entry) && located.format !== 'energon';
}
