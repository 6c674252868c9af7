import {type FileTable, type StoredFile, regionAt} from '../checkpoint/file-table.js';
import type {Share} from './plan.js';
import type {StepRegion} from './steps.js';

type Account = {
	firstId: number;
	/** For each region: the task that reads it, counted from 1; 0 for none; -1 for several. */
	reader: Int32Array;
	/** Reads that have not been handed to a worker yet. */
	reads: Int32Array;
	bytes: Float64Array;
	tensors: Array<string | undefined>;
};

const several = -1;

/** A region and its store. */
export type RegionKey = {fileTable: FileTable; index: number};

/** Records which task reads each region, to decide who checks it. A hash cannot move between workers, so only a sole reader can check on the way. */
export class Ledger {
	private readonly accounts = new Map<FileTable, Account>();
	private readonly isVerifying: boolean;
	private readonly share: Share | undefined;
	private nextId = 0;

	constructor(isVerifying: boolean, share?: Share) {
		this.isVerifying = isVerifying;
		this.share = share;
	}

	/** False if another part of a split plan answers for the region. */
	owns({fileTable, index}: RegionKey): boolean {
		return !this.share || this.share.owners.get(fileTable)?.[index] === this.share.part;
	}

	isChecked(key: RegionKey): boolean {
		return this.isVerifying && this.owns(key) && regionAt(key.fileTable, key.index).kind !== 'plain';
	}

	idOf({fileTable, index}: RegionKey): number {
		return this.account(fileTable).firstId + index;
	}

	record({fileTable, index}: RegionKey, task: number, bytes: number, tensor: string): void {
		const account = this.account(fileTable);
		const isFirst = account.reader[index] === 0;
		account.reader[index] = isFirst || account.reader[index] === task + 1 ? task + 1 : several;
		if (isFirst) {
			account.tensors[index] = tensor;
		} else if (account.tensors[index] !== tensor && account.tensors[index] !== undefined) {
			// Tied names each fill their storage, so damage anywhere in it is theirs.
			const {length} = regionAt(fileTable, index);
			account.tensors[index] = bytes === length && account.bytes[index] === length * account.reads[index]! ? account.tensors[index] : undefined;
		}

		account.reads[index]!++;
		account.bytes[index]! += bytes;
	}

	/** Notes that a read has been handed out. True if it was the last of a region that is checked on the way. */
	settle(key: RegionKey): boolean {
		return --this.account(key.fileTable).reads[key.index]! === 0 && this.isCheckedOnTheWay(key);
	}

	/** The tensor that a region holds, unless it holds several. */
	tensorOf({fileTable, index}: RegionKey): string | undefined {
		return this.account(fileTable).tensors[index];
	}

	describe(key: RegionKey): StepRegion {
		const {file, offset, length, kind, digest} = regionAt(key.fileTable, key.index);
		return {
			id: this.idOf(key), path: key.fileTable.files[file]!.path, offset, length, kind, digest, isHashed: this.isCheckedOnTheWay(key),
		};
	}

	/** The regions that need a pass of their own, the bytes that are read only to be hashed, and every file that is read. */
	close(checkedWhole: FileTable[]): {separate: RegionKey[]; hashOnlyBytes: number; files: Set<StoredFile>} {
		const separate: RegionKey[] = [];
		const files = new Set(checkedWhole.flatMap(fileTable => fileTable.files));
		let hashOnlyBytes = 0;
		for (const fileTable of new Set([...this.accounts.keys(), ...checkedWhole, ...this.share?.owners.keys() ?? []])) {
			const {reader, bytes} = this.account(fileTable);
			const isWhole = checkedWhole.includes(fileTable);
			for (let index = 0; index < fileTable.regionCount; index++) {
				if (reader[index] === 0 && !(this.share ? this.owns({fileTable, index}) : isWhole)) {
					continue;
				}

				const region = regionAt(fileTable, index);
				files.add(fileTable.files[region.file]!);
				if (this.isCheckedOnTheWay({fileTable, index})) {
					hashOnlyBytes += region.kind === 'archive' ? 0 : Math.max(0, region.length - bytes[index]!);
				} else if (this.isChecked({fileTable, index})) {
					separate.push({fileTable, index});
					hashOnlyBytes += region.length;
				}
			}
		}

		return {separate, hashOnlyBytes, files};
	}

	private isCheckedOnTheWay({fileTable, index}: RegionKey): boolean {
		return this.account(fileTable).reader[index]! > 0 && this.isChecked({fileTable, index});
	}

	private account(fileTable: FileTable): Account {
		let account = this.accounts.get(fileTable);
		if (!account) {
			const count = fileTable.regionCount;
			account = {
				firstId: this.nextId, reader: new Int32Array(count), reads: new Int32Array(count), bytes: new Float64Array(count), tensors: Array.from({length: count}),
			};
			this.accounts.set(fileTable, account);
			this.nextId += count;
		}

		return account;
	}
}
