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

/** A checkpoint's files and their regions. Those are rows of one typed array, since there may be millions. */
export type FileTable = {
	files: StoredFile[];
	regionCount: number;
	regions: Float64Array;
	sha256: Map<number, string>;
};

const kinds = ['plain', 'crc32', 'sha256', 'archive'] as const;
const columns = 5;

export const createFileTable = (): FileTable => ({
	files: [], regionCount: 0, regions: new Float64Array(columns * 4), sha256: new Map(),
});

export function addRegion(fileTable: FileTable, {file, offset, length, kind, digest}: Region): number {
	if (fileTable.regions.length === fileTable.regionCount * columns) {
		const larger = new Float64Array(fileTable.regions.length * 2);
		larger.set(fileTable.regions);
		fileTable.regions = larger;
	}

	const crc = typeof digest === 'number' ? digest : 0;
	fileTable.regions.set([file, offset, length, kinds.indexOf(kind), crc], fileTable.regionCount * columns);
	if (typeof digest === 'string') {
		fileTable.sha256.set(fileTable.regionCount, digest);
	}

	return fileTable.regionCount++;
}

export function regionAt({regions, sha256}: FileTable, index: number): Region {
	const at = index * columns;
	const kind = kinds[regions[at + 3]!]!;
	const digest = kind === 'sha256' ? sha256.get(index) : regions[at + 4];
	return {file: regions[at]!, offset: regions[at + 1]!, length: regions[at + 2]!, kind, digest};
}

export function fileOfRegion(fileTable: FileTable, index: number): StoredFile {
	return fileTable.files[regionAt(fileTable, index).file]!;
}
