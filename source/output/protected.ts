// What no output replaces, whatever the options say: a run, a resumable save in a run, a pin, or a part of those.
import {DamageError, UserError} from '../core/errors.js';
import {holdsNumberedSaves} from '../saves/boundaries.js';
import {takeInventory} from '../saves/inventory.js';
import {groupSaveFiles, isNamedAsSave, isTrackerName, parseSaveName, runFolderNames} from '../saves/names.js';
import {locateCheckpoint, openCheckpoint} from '../saves/open.js';
import {readTracker} from '../saves/trackers.js';
import {entriesIn, exists, isDirectory, isFile, listDirectory, namesIn, realPath} from '../storage/files.js';
import {basename, dirname, isWithin, join} from '../storage/location.js';
import {findOverlappingPin} from './pin-records.js';
import {isReshard} from './staging-home.js';

/**
Refuses outputs that would replace something protected.
Check the destination as the user gave it too, since a run may hold only a symbolic link to its save.
*/
export function assertNotProtected(destination: string, {shape, names}: {shape: string; names: string[]}): void {
	const targets = shape === 'files' ? names.map(name => join(destination, name)) : [destination];
	const isOccupied = (path: string): boolean => isDirectory(path) ? listDirectory(path).length > 0 : exists(path);
	for (const path of targets.filter(target => isOccupied(target))) {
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
	// The files of dataloader state are numbered by rank.
	if (!isDirectory(target) || locateCheckpoint(target)?.format === 'energon') {
		return undefined;
	}

	const entries = entriesIn(target);
	const trackers = entries.map(({name}) => name).filter(name => isTrackerName(name));
	const tracked = trackers.flatMap(name => readTracker(join(target, name)));
	// Converters write Megatron's `release` and DeepSpeed's `latest_universal`, ours too. Trainers never do.
	const converted = trackers.join(',') === 'latest_universal' ? tracked : ['release'];
	const others = entries.filter(({name}) => !converted.includes(name));
	// Under DeepSpeed, a save of the Trainer has a tracker of its own, which names a part of that same save.
	const isTracked = (name: string): boolean =>
		tracked.includes(name) && locateCheckpoint(join(target, name))?.path !== target;
	return holdsNumberedSaves(target, others) || others.some(({name}) => isTracked(name)) ? 'is a run' : undefined;
}

function whyNeededToResume(target: string): string | undefined {
	const save = lineageOf(target).flatMap(path => isFile(path) ? [path, ...weightsBeside(path)] : path)
		.find(path => liesInRun(path) && isCheckpoint(path) && resumesFrom(path, target));
	if (save === undefined) {
		return undefined;
	}

	return `is ${save === target ? 'a save' : `a part of the save ${save},`} from which a run can resume`;
}

/** The weights that `file` belongs to, as opt_step_4.pt does to model_step_4.pt. */
function weightsBeside(file: string): string[] {
	return [...groupSaveFiles(namesIn(dirname(file)))]
		.filter(([, companions]) => companions.includes(basename(file)))
		.map(([name]) => join(dirname(file), name));
}

function liesInRun(save: string): boolean {
	const [directory, name] = [dirname(save), basename(save)];
	const siblings = namesIn(directory);
	const isBesideTrainersSave = (): boolean => siblings.filter(sibling => isNamedAsSave(sibling))
		.some(sibling => isCheckpoint(join(directory, sibling)) && !isReshard(join(directory, sibling)));
	// A loop may write one file again and again, such as ckpt.pt, and that is then all of its run.
	const looksLikeSave = isFile(save)
		|| parseSaveName(name).number !== undefined
		|| /^(?:last|latest|best)|\.ckpt$/.test(name)
		|| runFolderNames().includes(basename(directory));
	// Our own reshard needs both signs, so that it can be made again in a place of its own.
	return siblings.some(sibling => isTrackerName(sibling))
		|| (isReshard(save) ? looksLikeSave && isBesideTrainersSave() : looksLikeSave || isBesideTrainersSave());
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

/** Damage hides what a checkpoint holds, but a model directory, GGUF or dataloader state never has an optimizer. */
const mayHideOptimizer = (save: string): boolean =>
	!['hf', 'gguf', 'energon'].includes(locateCheckpoint(save)?.format ?? '');
