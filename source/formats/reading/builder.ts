import {
	DamageError, type Problem, labelOf, worstFirst,
} from '../../checkpoint/errors.js';
import {createFileTable} from '../../checkpoint/file-table.js';
import {listSome} from '../../text/format.js';
import {isFile} from '../../storage/files.js';
import type {OpenCheckpoint} from '../format.js';
import {withCleanNames} from './names.js';

export type RankFile = {rank: number; path: string};

/** What a reader knows so far. It goes on past a damaged file, so that one verdict names every rank at fault. */
export class CheckpointBuilder {
	readonly fileTable = createFileTable();
	readonly problems: Problem[] = [];
	readonly warnings: string[] = [];

	get isSound(): boolean {
		return this.problems.length === 0;
	}

	report(error: DamageError, rank?: number): void {
		this.problems.push({...error.problem, rank});
	}

	/** Undefined if `read` finds damage, which is then recorded. */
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

	/** Those of the files that exist. The others are recorded, and their ranks named. */
	present<File extends RankFile>(files: File[], worldSize: number): File[] {
		const missing = new Set(files.filter(file => !isFile(file.path)));
		const ranks = [...new Set([...missing].map(file => file.rank))].toSorted((a, b) => a - b);
		let advice = worldSize > 1
			? ` Of ${worldSize} ranks, ${ranks.length === 1 ? `rank ${ranks[0]} lacks` : `ranks ${listSome(ranks, 16)} lack`} files. If each node saved to its own disk, copy all of their files into one directory.`
			: '';
		for (const file of missing) {
			// Not by way of an error, whose stack trace would be most of the cost when thousands of ranks are missing.
			this.problems.push({
				status: 'incomplete', file: file.path, message: `${labelOf(file.path)} is missing.${advice}`, rank: file.rank,
			});
			advice = '';
		}

		return files.filter(file => !missing.has(file));
	}

	finish(found: Pick<OpenCheckpoint, 'format' | 'path' | 'weights'> & Partial<OpenCheckpoint>): OpenCheckpoint {
		return {
			step: undefined,
			worldSize: undefined,
			loss: undefined,
			hasOptimizer: false,
			optimizer: [],
			sideFiles: [],
			details: {},
			...found,
			weights: withCleanNames(found.weights),
			fileTable: this.fileTable,
			problems: worstFirst(this.problems),
			warnings: this.warnings,
		};
	}
}

export const ranksOf = (worldSize: number): number[] => Array.from({length: worldSize}, (_, rank) => rank);

export const rankFiles = (worldSize: number, pathOf: (rank: number) => string): RankFile[] => ranksOf(worldSize).map(rank => ({rank, path: pathOf(rank)}));
