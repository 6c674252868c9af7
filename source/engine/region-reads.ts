import {type FileTable, type StoredFile, regionAt} from '../core/file-table.js';
import type {Share} from './plan.js';
import type {StepRegion} from './steps.js';

/** A region, by its file table and its index there. */
export type RegionKey = {fileTable: FileTable; index: number};

/** What is known of the regions of one file table. Each array has an entry for each region. */
type TableReads = {
	/** The job-wide id of the table's first region. */
	firstId: number;
	/** The number of the task that reads the region, counted from 1, or `noReader` or `severalReaders`. */
	reader: Int32Array;
	/** How many reads have not been sent to a worker yet. */
	pendingReads: Int32Array;
	/** Emptied once every read has been recorded. */
	bytesRead: Float64Array;
	/** The tensor to blame for a wrong checksum, as its number in `tensorNames`, or `noTensor` if there are several. */
	tensors: Uint32Array;
};

const noReader = 0;
const severalReaders = -1;
const noTensor = 0;

export type RemainingWork = {
	/** The regions that need a pass of their own to be checked. */
	separateChecks: RegionKey[];
	/** The bytes that are read only to be hashed. */
	hashOnlyBytes: number;
	/** Every file that is read. */
	files: Set<StoredFile>;
};

/**
Records which task reads each region, to decide how it is checked. A running hash cannot move between workers,
so a region with one reader is hashed while it is read, and any other needs a separate pass.
*/
export class RegionReads {
	private readonly tables = new Map<FileTable, TableReads>();
	private readonly tensorNames: Array<string | undefined> = [undefined];
	private readonly isVerifying: boolean;
	private readonly share: Share | undefined;
	private nextId = 0;

	constructor(isVerifying: boolean, share?: Share) {
		this.isVerifying = isVerifying;
		this.share = share;
	}

	/** False if another part of a split plan checks and scans the region. */
	owns({fileTable, index}: RegionKey): boolean {
		return !this.share || this.share.owners.get(fileTable)?.[index] === this.share.part;
	}

	isChecked(key: RegionKey): boolean {
		return this.isVerifying && this.owns(key) && regionAt(key.fileTable, key.index).kind !== 'plain';
	}

	idOf({fileTable, index}: RegionKey): number {
		return this.tableOf(fileTable).firstId + index;
	}

	record({fileTable, index}: RegionKey, task: number, bytes: number, tensor: string): void {
		const {reader, pendingReads, bytesRead, tensors} = this.tableOf(fileTable);
		const isFirstRead = reader[index] === noReader;
		reader[index] = isFirstRead || reader[index] === task + 1 ? task + 1 : severalReaders;
		if (isFirstRead) {
			// A tensor's regions mostly come one after another, and then share a number.
			const {tensorNames} = this;
			tensors[index] = (tensorNames.at(-1) === tensor ? tensorNames.length : tensorNames.push(tensor)) - 1;
		} else if (tensors[index] !== noTensor && this.tensorNames[tensors[index]!] !== tensor) {
			// Tied weights each read the whole region, so the first of their names is right for any damage in it.
			const {length} = regionAt(fileTable, index);
			const isTied = bytes === length && bytesRead[index] === length * pendingReads[index]!;
			tensors[index] = isTied ? tensors[index]! : noTensor;
		}

		pendingReads[index]!++;
		bytesRead[index]! += bytes;
	}

	/** Notes that a read has been sent to a worker. True if the region's checksum can be compared after it. */
	markSent(key: RegionKey): boolean {
		return --this.tableOf(key.fileTable).pendingReads[key.index]! === 0 && this.isHashedWhileRead(key);
	}

	/** The tensor that a region holds, unless it holds several. */
	tensorOf({fileTable, index}: RegionKey): string | undefined {
		return this.tensorNames[this.tableOf(fileTable).tensors[index]!];
	}

	describe(key: RegionKey): StepRegion {
		const {file, offset, length, kind, digest} = regionAt(key.fileTable, key.index);
		const {path} = key.fileTable.files[file]!;
		return {id: this.idOf(key), path, offset, length, kind, digest, isHashed: this.isHashedWhileRead(key)};
	}

	/** Call once every read has been recorded. */
	remainingWork(checkedWhole: FileTable[]): RemainingWork {
		const separateChecks: RegionKey[] = [];
		const files = new Set(checkedWhole.flatMap(fileTable => fileTable.files));
		let hashOnlyBytes = 0;
		for (const fileTable of new Set([...this.tables.keys(), ...checkedWhole, ...this.share?.owners.keys() ?? []])) {
			const table = this.tableOf(fileTable);
			const {reader, bytesRead} = table;
			table.bytesRead = new Float64Array();
			const isWhole = checkedWhole.includes(fileTable);
			for (let index = 0; index < fileTable.regionCount; index++) {
				const key = {fileTable, index};
				const isWantedUnread = this.share ? this.owns(key) : isWhole;
				if (reader[index] === noReader && !isWantedUnread) {
					continue;
				}

				const region = regionAt(fileTable, index);
				files.add(fileTable.files[region.file]!);
				if (this.isHashedWhileRead(key)) {
					hashOnlyBytes += region.kind === 'archive' ? 0 : Math.max(0, region.length - bytesRead[index]!);
				} else if (this.isChecked(key)) {
					separateChecks.push(key);
					hashOnlyBytes += region.length;
				}
			}
		}

		return {separateChecks, hashOnlyBytes, files};
	}

	private isHashedWhileRead(key: RegionKey): boolean {
		return this.tableOf(key.fileTable).reader[key.index]! > noReader && this.isChecked(key);
	}

	private tableOf(fileTable: FileTable): TableReads {
		let table = this.tables.get(fileTable);
		if (!table) {
			const count = fileTable.regionCount;
			table = {
				firstId: this.nextId,
				reader: new Int32Array(count),
				pendingReads: new Int32Array(count),
				bytesRead: new Float64Array(count),
				tensors: new Uint32Array(count),
			};
			this.tables.set(fileTable, table);
			this.nextId += count;
		}

		return table;
	}
}
