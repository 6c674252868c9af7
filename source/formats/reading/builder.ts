import {DamageError, type Problem, labelOf, worstFirst} from '../../core/errors.js';
import {type FileTable, createFileTable} from '../../core/file-table.js';
import {isFile} from '../../storage/files.js';
import {listSome} from '../../core/text.js';
import type {CheckpointContents, OpenCheckpoint} from '../format.js';
import {withCleanNames} from './names.js';
import {withCodesMarked} from './packed-codes.js';

export type RankFile = {rank: number; path: string};

/** The parts of a checkpoint that grow as its files are read. */
export type ReadFiles = Pick<OpenCheckpoint, 'fileTable' | 'indexFiles' | 'problems'>;

/** Collects what a reader finds. Reading goes on after a damaged file, so that one verdict can name every fault. */
export class CheckpointBuilder {
	readonly fileTable: FileTable;
	readonly indexFiles: string[];
	readonly problems: Problem[];
	readonly suspicions: Problem[] = [];
	readonly warnings: string[] = [];
	/** Why the checkpoint can be verified but not converted. */
	unconvertible: string | undefined;

	/** Given a checkpoint, it adds further files and problems to that one. */
	constructor(checkpoint?: ReadFiles) {
		this.fileTable = checkpoint?.fileTable ?? createFileTable();
		this.indexFiles = checkpoint?.indexFiles ?? [];
		this.problems = checkpoint?.problems ?? [];
	}

	/** Whether no damage has been found so far. */
	get isSound(): boolean {
		return this.problems.length === 0;
	}

	report(error: DamageError, rank?: number): void {
		this.problems.push({...error.problem, rank});
	}

	/** Runs `read`. If that finds damage, this records it and returns undefined. */
	attempt<Result>(read: () => Result, rank?: number): Result | undefined {
		try {
			return read();
		} catch (error) {
			if (!(error instanceof DamageError)) {
				throw error;
			}

			this.report(error, rank);
			return undefined;
		}
	}

	/** Calls `read` for each file, and records any damage under that file's rank. */
	attemptEach<File extends {rank?: number}>(files: File[], read: (file: File) => void): void {
		for (const file of files) {
			this.attempt(() => {
				read(file);
			}, file.rank);
		}
	}

	/** Returns the files that exist, and records the others as missing. */
	present<File extends RankFile>(files: File[], worldSize: number): File[] {
		const missing = new Set(files.filter(file => !isFile(file.path)));
		let advice = worldSize > 1 ? ` ${adviceOnMissingRanks([...missing], worldSize)}` : '';
		for (const {path, rank} of missing) {
			// No error is made, since its stack trace would be most of the cost when thousands of ranks are missing.
			const message = `${labelOf(path)} is missing.${advice}`;
			this.problems.push({status: 'incomplete', file: path, rank, message});
			advice = '';
		}

		return files.filter(file => !missing.has(file));
	}

	finish(contents: Pick<OpenCheckpoint, 'format' | 'path'> & CheckpointContents): OpenCheckpoint {
		return {
			step: undefined,
			worldSize: undefined,
			loss: undefined,
			hasOptimizer: false,
			optimizer: [],
			otherTensors: [],
			sideFiles: [],
			details: {},
			...contents,
			weights: withCodesMarked(withCleanNames(contents.weights)),
			unconvertible: this.unconvertible ?? contents.unconvertible,
			fileTable: this.fileTable,
			indexFiles: this.indexFiles,
			problems: worstFirst(this.problems),
			suspicions: this.suspicions,
			warnings: this.warnings,
		};
	}
}

function adviceOnMissingRanks(missing: RankFile[], worldSize: number): string {
	const ranks = [...new Set(missing.map(file => file.rank))].toSorted((a, b) => a - b);
	const subject = ranks.length === 1 ? `rank ${ranks[0]} lacks` : `ranks ${listSome(ranks, 16)} lack`;
	const advice = 'If each node saved to its own disk, copy all of their files into one directory.';
	return `Of ${worldSize} ranks, ${subject} files. ${advice}`;
}

/** The numbers from 0 to `worldSize - 1`. */
export const ranksOf = (worldSize: number): number[] => Array.from({length: worldSize}, (_, rank) => rank);

export function rankFiles(worldSize: number, pathOf: (rank: number) => string): RankFile[] {
	return ranksOf(worldSize).map(rank => ({rank, path: pathOf(rank)}));
}
