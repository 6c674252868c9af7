// The directory of a saved plan. It outlives the process that made it, so its name is not one that the clean-up of stagings matches.
import fs from 'node:fs';
import path from 'node:path';
import {UserError} from '../../checkpoint/errors.js';
import {isDirectory, listDirectory, remove} from '../../storage/files.js';
import {shortHash, stagingPrefix} from '../../storage/local/staging.js';
import {outputDirectory} from '../../destination/placement.js';

const prefix = `${stagingPrefix}parts-`;

/** Where everything lies in it. */
export class PlanDirectory {
	/** `subject` is the destination, or the checkpoint to verify. */
	static of(home: string, subject: string, id: string): PlanDirectory {
		return new PlanDirectory(path.join(home, `${prefix}${shortHash(subject)}-${id}`));
	}

	static allFor(home: string, subject: string): PlanDirectory[] {
		return namesIn(home).filter(name => name.startsWith(`${prefix}${shortHash(subject)}-`)).map(name => new PlanDirectory(path.join(home, name)));
	}

	/** For a path that a user gave. The name is checked because finishing removes the directory. */
	static at(directory: string): PlanDirectory {
		if (!path.basename(directory).startsWith(prefix)) {
			throw new UserError('uncoded', `${directory} is not a saved plan. Name the directory that --save-plan or --detach printed.`);
		}

		const found = new PlanDirectory(directory);
		if (!found.has('plan') && !found.has('result')) {
			throw noPlanError(directory);
		}

		return found;
	}

	readonly path: string;
	/** Files whose part has checked its inputs, as they will lie in the destination. */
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

	has(name: RecordName): boolean {
		return namesIn(this.path).includes(name);
	}

	receipt(part: number): string {
		return path.join(this.done, String(part));
	}

	partsWithReceipts(): Set<number> {
		return new Set(namesIn(this.done).filter(name => /^\d+$/.test(name)).map(Number));
	}

	progress(part: number): string {
		return path.join(this.work, `progress-${part}`);
	}

	log(step: number | 'finish'): string {
		return path.join(this.path, logName(step));
	}

	/** After a failure to save or submit, unless an earlier run has left something in it. */
	removeIfUnused(): void {
		if (!this.has('jobs') && !this.has('result') && this.partsWithReceipts().size === 0) {
			remove(this.path);
		}
	}

	/** The disk that the finished files take. */
	outputBytes(): number {
		const names = isDirectory(this.output) ? fs.readdirSync(this.output, {recursive: true, encoding: 'utf8'}) : [];
		return names.reduce((sum, name) => sum + (fs.statSync(path.join(this.output, name), {throwIfNoEntry: false})?.size ?? 0), 0);
	}
}

type RecordName = 'plan' | 'jobs' | 'result';

export const noPlanError = (directory: string): UserError => new UserError('uncoded', `There is no plan in ${directory}. It has been finished, or replaced by a newer one.`);

export const logName = (step: number | string): string => step === 'finish' ? 'finish.log' : `part-${step}.log`;

// NFS goes on saying that a file is absent for up to a minute after another host made it, but a listing is fresh.
export const namesIn = (directory: string): string[] => isDirectory(directory) ? listDirectory(directory) : [];
