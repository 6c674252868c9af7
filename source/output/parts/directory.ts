import path from 'node:path';
import {UserError} from '../../core/errors.js';
import {mention} from '../../core/mentions.js';
import {namesIn, remove, statOf} from '../../storage/files.js';
import {shortHash} from '../../storage/local/staging-owner.js';
import {outputDirectory, stagingPrefix} from '../../storage/transaction.js';

// The directory outlives the process that made it, so its name must not match those of abandoned staging directories,
// which the next writer clears away.
const prefix = `${stagingPrefix}parts-`;

/** The directory of a saved plan, and where everything lies in it. */
export class PlanDirectory {
	/** `subject` is the destination, or the checkpoint to verify. */
	static of(home: string, subject: string, id: string): PlanDirectory {
		return new PlanDirectory(path.join(home, `${prefix}${shortHash(subject)}-${id}`));
	}

	static allFor(home: string, subject: string): PlanDirectory[] {
		const names = namesIn(home).filter(name => name.startsWith(`${prefix}${shortHash(subject)}-`));
		return names.map(name => new PlanDirectory(path.join(home, name)));
	}

	/** For a path that a user gave. The name is checked because finishing removes the directory. */
	static at(directory: string): PlanDirectory {
		if (!path.basename(directory).startsWith(prefix)) {
			const advice = `Name the directory that ${mention('savePlan')} or ${mention('detach')} printed.`;
			const message = `${directory} is not a saved plan. ${advice}`;
			throw new UserError('not-a-plan', message, {path: directory});
		}

		const found = new PlanDirectory(directory);
		if (!found.has('plan') && !found.has('result')) {
			throw noPlanError(directory);
		}

		return found;
	}

	readonly path: string;
	/** The files of the parts that are done, laid out as they will be in the destination. */
	readonly output: string;
	/** A directory for each attempt at a part, and each part's progress. */
	readonly work: string;
	/** A record for each part that is complete. */
	readonly done: string;

	private constructor(directory: string) {
		this.path = directory;
		this.output = path.join(directory, outputDirectory);
		this.work = path.join(directory, 'work');
		this.done = path.join(directory, 'done');
	}

	record(name: RecordName): string {
		return path.join(this.path, name);
	}

	// NFS may deny a file for up to a minute after another host has made it, but a listing is always fresh.
	has(name: RecordName): boolean {
		return namesIn(this.path).includes(name);
	}

	partRecord(part: number): string {
		return path.join(this.done, String(part));
	}

	recordedParts(): Set<number> {
		return new Set(namesIn(this.done).filter(name => /^\d+$/.test(name)).map(Number));
	}

	progress(part: number): string {
		return path.join(this.work, `progress-${part}`);
	}

	log(step: number | 'finish'): string {
		return path.join(this.path, logName(step));
	}

	/** Cleans up after a failure to save or submit the plan, but keeps the work of an earlier attempt. */
	removeIfUnused(): void {
		if (!this.has('jobs') && !this.has('result') && this.recordedParts().size === 0) {
			remove(this.path);
		}
	}

	/** The disk space that the finished files take. */
	outputBytes(): number {
		return bytesBelow(this.output);
	}
}

type RecordName = 'plan' | 'jobs' | 'result';

export function noPlanError(directory: string): UserError {
	const message = `There is no plan in ${directory}. It has been finished, or replaced by a newer one.`;
	return new UserError('not-a-plan', message, {path: directory});
}

export const logName = (step: number | string): string => step === 'finish' ? 'finish.log' : `part-${step}.log`;

function bytesBelow(target: string): number {
	const stats = statOf(target);
	if (stats?.kind !== 'directory') {
		return stats?.size ?? 0;
	}

	return namesIn(target).reduce((sum, name) => sum + bytesBelow(path.join(target, name)), 0);
}
