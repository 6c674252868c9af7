// Megatron-Energon leaves the names of its state files to the training script, so they are known by their contents.
import {UserError, incomplete} from '../../core/errors.js';
import {groupBy} from '../../core/collections.js';
import {isZip} from '../codecs/signatures.js';
import {readHead} from '../../storage/byte-source.js';
import {describeFile, namesIn} from '../../storage/files.js';
import * as path from '../../storage/location.js';
import {compareNaturally} from '../../core/text.js';

/**
The pickle comes first in a torch.save file, and names the state's class early on.
If a tensor comes before that, the file is a whole checkpoint that merely includes the dataloader.
*/
export function isStateFile(filePath: string): boolean {
	const file = describeFile(filePath);
	const head = file && readHead(file, 2 ** 14);
	const at = head && isZip(head) ? head.indexOf('SavableDataLoaderState') : -1;
	return at !== -1 && !head!.subarray(0, at).includes('_rebuild_tensor');
}

/** What the names of all ranks' files have in common. */
export const withoutDigits = (name: string): string => name.replaceAll(/\d+/g, '#');

const filesTriedOfEachName = 3;

/** The paths of the state files among a directory's entries. A damaged one is recognised by its siblings' names. */
export function stateFilesIn(names: string[], directory: string): string[] {
	const candidates = names.filter(name => /\.(?:pt|pth|pkl|bin)$/.test(name));
	return [...groupBy(candidates, name => withoutDigits(name)).values()]
		.map(siblings => siblings.map(name => path.join(directory, name)))
		.filter(siblings => siblings.slice(0, filesTriedOfEachName).some(file => isStateFile(file)))
		.flat();
}

/** Megatron puts the state of each step in the folder of its first rank: `iter_N/mp_rank_00/`. */
export const megatronFolder = /^mp_rank_00(?:_000){0,2}$/;

/** That folder, if a directory has one with only state in it. Megatron's old format has weights there. */
export function stateFolderIn(names: string[], directory: string): string | undefined {
	return names.filter(name => megatronFolder.test(name)).find(name => {
		const inFolder = namesIn(path.join(directory, name)).filter(file => !file.startsWith('.'));
		return inFolder.length > 0 && stateFilesIn(inFolder, path.join(directory, name)).length === inFolder.length;
	});
}

export type Numbering = {
	/** In the order of their ranks. */
	files: string[];
	/** The file name for any rank. Undefined if the names have no number in them. */
	nameOf: ((rank: number) => string) | undefined;
};

export function readNumbering(paths: string[]): Numbering {
	const files = paths.toSorted((a, b) => compareNaturally(path.basename(a), path.basename(b)));
	// After this split, the parts at odd indices are the runs of digits.
	const names = files.map(file => path.basename(file).split(/(\d+)/));
	const rankIndex = findRankIndex(names, files);
	if (rankIndex < 0) {
		return {files, nameOf: undefined};
	}

	const first = names[0]!;
	const firstDigits = first[rankIndex]!;
	const nameOf = (rank: number): string =>
		first.with(rankIndex, String(Number(firstDigits) + rank).padStart(firstDigits.length, '0')).join('');
	const gap = names.findIndex((parts, rank) => Number(parts[rankIndex]) !== Number(firstDigits) + rank);
	if (gap !== -1) {
		const statement = `is missing: the ranks' numbers have a gap before ${path.basename(files[gap]!)}.`;
		throw incomplete(path.join(path.dirname(files[0]!), nameOf(gap)), statement);
	}

	return {files, nameOf};
}

/** Which part of the names is the rank. It is negative if they have no digits. */
function findRankIndex(names: string[][], files: string[]): number {
	const first = names[0]!;
	if (names.length === 1) {
		// No number varies, so take the one after `rank`, or else the last.
		const afterRank = first.findLastIndex((_, index) => index % 2 === 1 && /rank[_-]?$/.test(first[index - 1]!));
		return afterRank === -1 ? first.length - 2 : afterRank;
	}

	const varying = [...first.keys()].filter(index => names.some(parts => parts[index] !== first[index]));
	if (varying.length !== 1 || varying[0]! % 2 === 0 || names.some(parts => parts.length !== first.length)) {
		const examples = [files[0]!, files.at(-1)!].map(file => path.basename(file));
		const message = 'The files\' names must differ in one number only, the rank, '
			+ `but there are ${examples.join(' and ')}.`;
		throw new UserError('ambiguous-ranks', message, {files: examples});
	}

	return varying[0]!;
}
