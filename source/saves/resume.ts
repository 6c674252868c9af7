// Whether a trainer can go on from a save.
import type {FileRole} from '../formats/roles.js';
import type {Trainer} from './trainer.js';
import {trainersOf} from './table.js';

export type Resumability = {
	resumable: boolean;
	/** What the trainer would need and not find, such as `optimizer state` or `scheduler.pt`. */
	lacks: string[];
};

type FilesOfSave = {trainer: Trainer; files: Array<{name: string; role: FileRole}>};

/**
Goes by which parts are there, and not by whether they are sound.
`hasOptimizer` comes from the opened checkpoint, since one file may hold both the weights and the optimizer.
*/
export function resumabilityOf({trainer, files}: FilesOfSave, {hasOptimizer}: {hasOptimizer: boolean}): Resumability {
	if (!hasOptimizer && !files.some(({role}) => role === 'optimizer')) {
		return {resumable: false, lacks: ['optimizer state']};
	}

	const lacks = trainer.missingForResume?.(pattern => files.some(({name}) => pattern.test(name))) ?? [];
	return {resumable: lacks.length === 0, lacks};
}

/** Whether a save lacks the file that its trainer writes last. Copies often do, so this only delays a verdict. */
export function lacksLastFile(saveName: string, fileNames: string[]): boolean {
	const {lastFile} = trainersOf(saveName, fileNames)[0]!;
	if (!lastFile || fileNames.includes(lastFile.name)) {
		return false;
	}

	return fileNames.some(name => lastFile.when?.test(name) ?? true);
}

/** Whether these files are all that a trainer's rotation has left of an old save. */
export function isHusk(saveName: string, fileNames: string[]): boolean {
	const {leftovers, lastFile} = trainersOf(saveName, fileNames)[0]!;
	// A save that has only begun may have the same files, but not yet the last one.
	const wasFinished = lastFile !== undefined && fileNames.includes(lastFile.name);
	return leftovers !== undefined && wasFinished && fileNames.every(name => leftovers.test(name));
}
