// What no output replaces, whatever the options say: a run, a resumable save in a run, a pin, or a part of those.
import {DamageError, UserError} from '../core/errors.js';
import {readText} from '../formats/codecs/json.js';
import {takeInventory} from '../saves/inventory.js';
import {isTrackerName, parseSaveName} from '../saves/names.js';
import {locateCheckpoint, openCheckpoint} from '../saves/open.js';
import {readTracker} from '../saves/trackers.js';
import {exists, isDirectory, isFile, listDirectory, namesIn, realPath} from '../storage/files.js';
import {basename, dirname, isWithin, join} from '../storage/location.js';
import {findOverlappingPin} from './pin-records.js';

/**
Refuses outputs that would replace something protected.
Check the destination as the user gave it too, since a run may hold only a symbolic link to its save.
*/
export function assertNotProtected(destination: string, {shape, names}: {shape: string; names: string[]}): void {
	const targets = shape === 'files' ? names.map(name => join(destination, name)) : [destination];
	for (const path of targets.filter(target => isDirectory(target) ? listDirectory(target).length > 0 : exists(target))) {
		const reason = whyPinned(path) ?? whyRun(path) ?? whyNeededToResume(path);
		if (reason !== undefined) {
			const message = `${path} ${reason}, so it is never replaced. Choose another destination.`;
			throw new UserError('not-replaceable', message, {path});
		}
	}
}

/** `path`, and then each directory above it. */
function lineageOf(path: string): string[] {
	return path === dirname(path) ? [] : [path, ...lineageOf(dirname(path))];
}

/** A piece of a checkpoint leads to the directory around it, and so is no checkpoint itself. */
function isCheckpoint(path: string): boolean {
	const located = locateCheckpoint(path);
	return located !== undefined && isWithin(realPath(located.path), realPath(path));
}

function whyPinned(target: string): string | undefined {
	// The pins of ckptop 0.1 have no record, and are known only by where they lie.
	const pin = findOverlappingPin(target)
		?? lineageOf(target).find(path => dirname(path).endsWith('-kept') && isCheckpoint(path));
	if (pin === undefined) {
		return undefined;
	}

	return pin === target ? 'is a pin' : `${isWithin(pin, target) ? 'holds' : 'is a part of'} the pin ${pin}`;
}

function whyRun(target: string): string | undefined {
	const names = isDirectory(target) ? listDirectory(target) : [];
	const tracked = names.flatMap(name => readTracker(join(target, name)));
	// Megatron never trains into `release`. That is where converted weights go, ours too.
	const save = names.filter(name => (tracked.includes(name) && name !== 'release') || parseSaveName(name).isExact)
		// Under DeepSpeed, a save of the Trainer has a tracker and a numbered folder of its own.
		.find(name => locateCheckpoint(join(target, name))?.path !== target);
	return save && `is a run, with the save ${save}`;
}

function whyNeededToResume(target: string): string | undefined {
	const save = lineageOf(target).flatMap(path => isFile(path) ? [path, ...weightsBeside(path)] : path)
		.find(path => liesInRun(path) && isCheckpoint(path) && resumesFrom(path, target));
	if (save === undefined) {
		return undefined;
	}

	return `is ${save === target ? 'a save' : `a part of the save ${save},`} from which a run can resume`;
}

/** The files that may have `file` as a part of their save, as model_step_4.pt has opt_step_4.pt. */
function weightsBeside(file: string): string[] {
	const {number} = parseSaveName(basename(file));
	const names = number === undefined ? [] : namesIn(dirname(file));
	return names.filter(name => parseSaveName(name).number === number).map(name => join(dirname(file), name));
}

function liesInRun(save: string): boolean {
	const directory = dirname(save);
	const names = namesIn(directory);
	// A loop may write one file again and again, such as ckpt.pt, and that is then all of its run.
	const hasSaveName = isFile(save)
		|| parseSaveName(basename(save)).number !== undefined
		|| /^(?:last|latest|best)|\.ckpt$/.test(basename(save))
		|| /^checkpoints?$/.test(basename(directory));
	const isTrainersSave = (path: string): boolean => isCheckpoint(path) && !isReshard(path);
	return names.some(name => isTrackerName(name))
		|| (hasSaveName && !isReshard(save))
		|| ((hasSaveName || !isReshard(save))
			&& names.some(name => parseSaveName(name).isExact && isTrainersSave(join(directory, name))));
}

function isReshard(save: string): boolean {
	const manifest = join(save, 'manifest.json');
	return isFile(manifest) && /"resharded_from"\s*:\s*{/.test(readText(manifest));
}

/** Whether `save` holds optimizer state, or may do so, and `target` has a file that belongs to it. */
function resumesFrom(save: string, target: string): boolean {
	const {files} = takeInventory(save)!;
	if (!files.some(({path, role}) => role !== 'stranger' && isWithin(path, target))) {
		return false;
	}

	try {
		return files.some(({role}) => role === 'optimizer') || openedHasOptimizer(save);
	} catch (error) {
		if (error instanceof DamageError) {
			return mayHideOptimizer(save);
		}

		throw error;
	}
}

function openedHasOptimizer(save: string): boolean {
	const {hasOptimizer, problems} = openCheckpoint(save);
	return hasOptimizer || (problems.length > 0 && mayHideOptimizer(save));
}

/** Damage hides what a checkpoint holds, but a model directory or a safetensors file never has an optimizer inside. */
const mayHideOptimizer = (save: string): boolean => locateCheckpoint(save)?.format !== 'hf';
