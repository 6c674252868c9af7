// The first release verified only a save's main model and some files beside it, and judged by fewer rules.
import {volume} from '../../core/box.js';
import {UserError} from '../../core/errors.js';
import {relative} from '../../storage/location.js';
import {type OpenSave, openSave} from '../../saves/save.js';
import type {Verdict} from './verify.js';

type StoredVerdict = Pick<Verdict, 'status' | 'warnings' | 'problems'>;

/** Whether a verdict that the first release stored for files that have not changed since is also today's verdict. */
export function isFirstReleaseVerdictValid(savePath: string, {status, warnings, problems}: StoredVerdict): boolean {
	if (status !== 'ok') {
		// It took some sound layouts for damage, but a wrong checksum or a NaN outside Megatron's padding is certain.
		return problems.some(({message, tensor}) => /has a wrong (?:SHA-256|CRC-32)/.test(message)
			|| (status === 'non-finite' && !tensor?.includes('optimizer.distributed')));
	}

	// It only warned of an Inf, even in optimizer state.
	if (warnings.some(warning => warning.startsWith('There are infinite values'))) {
		return false;
	}

	try {
		const save = openSave(savePath);
		return save.problems.length === 0 && wasReadWhole(save);
	} catch (error) {
		if (error instanceof UserError) {
			return false;
		}

		throw error;
	}
}

// Files that today's readers open, and the first release's did not.
const newlyRead = /^(?:common\.pt|train_state\.pt|meta\.pt|data_\d+\.pt|optim(?:izer)?\/.*)$/;

function wasReadWhole({main, others}: OpenSave): boolean {
	const names = main.fileTable.files.map(({path}) => relative(main.path, path));
	const hasOtherFiles = others.some(({fileTable}) => fileTable.files.length > 0);
	const isTwoSaves = names.some(name => name.endsWith('.distcp')) && names.some(name => name.startsWith('shard-'));
	const hasUnscanned = main.otherTensors.some(({dtype, shape}) => dtype.includes('F') && volume(shape) > 1);
	return !hasOtherFiles && !isTwoSaves && !hasUnscanned && !names.some(name => newlyRead.test(name));
}
