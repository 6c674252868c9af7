import {type NumberList, createNumberList, numberAt, pushNumber} from './number-list.js';

export type StoredFile = {
	path: string;
	size: number;
	/** Changes whenever the file is replaced or written to. */
	version: string;
	rank?: number;
};

/**
A byte range of a file, and the kind of checksum that covers it.

An `archive` is a whole torch.save file inside a larger one, such as a DCP chunk. Its checksums, and where its tensor
lies, are read only when a worker opens it.
*/
export type Region = {
	file: number;
	offset: number;
	length: number;
	kind: 'plain' | 'crc32' | 'sha256' | 'archive';
	digest?: number | string;
};

/** A checkpoint's files and their regions. Those are columns of numbers, since there may be millions. */
export type FileTable = {
	files: StoredFile[];
	regionCount: number;
	regions: Record<'fileAndKind' | 'offset' | 'length', NumberList>;
	/** Only as long as the last region with a CRC-32 needs. */
	crc32: NumberList;
	sha256: Map<number, string>;
};

const kinds = ['plain', 'crc32', 'sha256', 'archive'] as const;

export const createFileTable = (): FileTable => ({
	files: [],
	regionCount: 0,
	regions: {fileAndKind: createNumberList(), offset: createNumberList(), length: createNumberList()},
	crc32: createNumberList(),
	sha256: new Map(),
});

export function addRegion(fileTable: FileTable, {file, offset, length, kind, digest}: Region): number {
	const {regions, regionCount: index, crc32, sha256} = fileTable;
	pushNumber(regions.fileAndKind, (file * kinds.length) + kinds.indexOf(kind));
	pushNumber(regions.offset, offset);
	pushNumber(regions.length, length);
	if (typeof digest === 'string') {
		sha256.set(index, digest);
	} else if (digest !== undefined) {
		while (crc32.length <= index) {
			pushNumber(crc32, digest);
		}
	}

	return fileTable.regionCount++;
}

export function regionAt({regions, crc32, sha256}: FileTable, index: number): Region {
	const fileAndKind = numberAt(regions.fileAndKind, index);
	const kind = kinds[fileAndKind % kinds.length]!;
	const digest = kind === 'crc32' ? numberAt(crc32, index) : sha256.get(index);
	const file = Math.floor(fileAndKind / kinds.length);
	return {file, offset: numberAt(regions.offset, index), length: numberAt(regions.length, index), kind, digest};
}

export function fileOfRegion(fileTable: FileTable, index: number): StoredFile {
	return fileTable.files[regionAt(fileTable, index).file]!;
}
