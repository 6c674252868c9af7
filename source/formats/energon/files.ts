import path from 'node:path';
import {UserError, incomplete} from '../../checkpoint/errors.js';
import {compareNaturally} from '../../text/format.js';
import {isZip} from '../../codecs/signatures.js';
import {readHead} from '../../storage/byte-source.js';
import {describeFile} from '../../storage/files.js';

/** The pickle comes first in the zip, and names its class early on. A trainer's own checkpoint that merely includes such state has weights too. */
export function isStateFile(file: string): boolean {
	const described = describeFile(file);
	const head = described && readHead(described, 2 ** 14);
	const at = head && isZip(head) ? head.indexOf('SavableDataLoaderState') : -1;
	return at !== -1 && !head!.subarray(0, at).includes('_rebuild_tensor');
}

const withoutDigits = (name: string): string => name.replaceAll(/\d+/g, '#');

/** The state files among a directory's entries. One that is too damaged to recognise is known by its siblings' names. */
export function stateFilesIn(names: string[], directory: string): string[] {
	const candidates = names.filter(name => /\.(?:pt|pth|pkl|bin)$/.test(name));
	const verdicts = new Map<string, {isState: boolean; tries: number}>();
	for (const name of candidates) {
		const {isState, tries} = verdicts.get(withoutDigits(name)) ?? {isState: false, tries: 0};
		verdicts.set(withoutDigits(name), {isState: isState || (tries < 3 && isStateFile(path.join(directory, name))), tries: tries + 1});
	}

	return candidates.filter(name => verdicts.get(withoutDigits(name))!.isState).map(name => path.join(directory, name));
}

export type Numbering = {files: string[]; nameOf: ((rank: number) => string) | undefined};

/** Puts per-rank files in order of rank, and learns how to name other ranks' files. */
export function readNumbering(paths: string[]): Numbering {
	const files = paths.toSorted((a, b) => compareNaturally(path.basename(a), path.basename(b)));
	const names = files.map(file => path.basename(file).split(/(\d+)/));
	const first = names[0]!;
	const varying = [...first.keys()].filter(index => names.some(parts => parts[index] !== first[index]));
	if (names.some(parts => parts.length !== first.length) || varying.some(index => index % 2 === 0) || varying.length > 1 || (varying.length === 0 && files.length > 1)) {
		const other = files.findLast(file => file !== files[0]) ?? files[0]!;
		throw new UserError('uncoded', `The files' names must differ in one number only, the rank, but there are ${path.basename(files[0]!)} and ${path.basename(other)}.`);
	}

	// A lone file shows no varying number, so take the one after `rank`, or else the last.
	const afterRank = first.findLastIndex((_, index) => index % 2 === 1 && /rank[_-]?$/.test(first[index - 1]!));
	const at = varying[0] ?? (afterRank === -1 ? first.length - 2 : afterRank);
	if (at < 0) {
		return {files, nameOf: undefined};
	}

	const nameOf = (rank: number): string => first.with(at, String(Number(first[at]) + rank).padStart(first[at]!.length, '0')).join('');
	const gap = names.findIndex((parts, rank) => Number(parts[at]) !== Number(first[at]) + rank);
	if (gap !== -1) {
		throw incomplete(path.join(path.dirname(files[0]!), nameOf(gap)), `is missing: the ranks' numbers have a gap before ${path.basename(files[gap]!)}.`);
	}

	return {files, nameOf};
}
