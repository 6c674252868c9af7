// One save that is being pinned: where its files go, and the record that describes them.
import {UserError} from '../../../core/errors.js';
import type {PinRecord} from '../../../output/pin-records.js';
import {linkStatOf} from '../../../storage/files.js';
import {join, relative} from '../../../storage/location.js';
import type {SaveScores} from '../../read-run.js';
import {keptDirectory} from '../../root.js';
import {type Save, lastingName, stepOf} from '../../save.js';
import type {PinPlaces} from '../pins.js';
import {type Copy, type CopyDigests, filesAmong, topEntriesOf} from './copy.js';
import {finiteScores} from './record.js';

/** A save, and where its pin goes: in `folder` of the kept directory, which is empty for the directory itself. */
export type PinJob = PinPlaces & {
	save: Save;
	/** The stamp of the save's files in the run. */
	stamp: string;
	copies: Copy[];
	scores: SaveScores;
	bestBy: string | undefined;
	folder: string;
};

export const pinNameOf = ({folder, save}: PinJob): string => join(folder, lastingName(save));
export const stamped = ({save: {name, path}, stamp}: PinJob) => ({name, path, fileSummary: {stamp}});
export const pathInPin = ({kept, folder}: PinJob, {newName}: Copy): string => join(kept, folder, newName);

export const isFree = (job: PinJob): boolean =>
	topEntriesOf(job.copies).every(copy => !linkStatOf(pathInPin(job, copy)));

export function takenError(job: PinJob, statement: string): UserError {
	const path = join(job.kept, pinNameOf(job));
	return new UserError('destination-exists', `${path} ${statement}`, {path});
}

/** `directory` is where the pinned files lie, once they have been copied. */
export function recordOf(job: PinJob, digests: CopyDigests, directory?: string): PinRecord {
	const {save, run, kept, folder} = job;
	const secondsAt = (path: string): number => Math.floor(linkStatOf(path)!.modifiedAt / 1000);
	return {
		version: 1,
		pin: pinNameOf(job),
		run,
		run_from_kept: relative(kept, run),
		is_beside_run: kept === keptDirectory(run),
		save: save.name,
		stamp: job.stamp,
		step: stepOf(save),
		metrics: finiteScores(job.scores.metrics),
		recorded: job.scores.recorded,
		best_by: job.bestBy,
		files: filesAmong(job.copies).map(({name, newName, stats}) => ({
			name: join(folder, newName),
			source: name,
			size: stats.size,
			modified: directory === undefined ? undefined : secondsAt(join(directory, newName)),
			source_modified_ms: stats.modifiedAt,
			sha256: digests.get(newName),
		})),
	};
}
