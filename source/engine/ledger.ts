import {type Store, type StoredFile, regionAt} from '../checkpoint/store.js';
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
export type RegionKey = {store: Store; index: number};

/** Records which task reads each region, to decide who checks it. A hash cannot move between workers, so only a sole reader can check on the way. */
export class Ledger {
	private readonly accounts = new Map<Store, Account>();
	private readonly isVerifying: boolean;
	private readonly share: Share | undefined;
	private nextId = 0;

	constructor(isVerifying: boolean, share?: Share) {
		this.isVerifying = isVerifying;
		this.share = share;
	}

	/** False if another part of a split plan answers for the region. */
	owns({store, index}: RegionKey): boolean {
		return !this.share || this.share.owners.get(store)?.[index] === this.share.part;
	}

	isChecked(key: RegionKey): boolean {
		return this.isVerifying && this.owns(key) && regionAt(key.store, key.index).kind !== 'plain';
	}

	idOf({store, index}: RegionKey): number {
		return this.account(store).firstId + index;
	}

	record({store, index}: RegionKey, task: number, bytes: number, tensor: string): void {
		const account = this.account(store);
		const isFirst = account.reader[index] === 0;
		account.reader[index] = isFirst || account.reader[index] === task + 1 ? task + 1 : several;
		if (isFirst) {
			account.tensors[index] = tensor;
		} else if (account.tensors[index] !== tensor && account.tensors[index] !== undefined) {
			// Tied names each fill their storage, so damage anywhere in it is theirs.
			const {length} = regionAt(store, index);
			account.tensors[index] = bytes === length && account.bytes[index] === length * account.reads[index]! ? account.tensors[index] : undefined;
		}

		account.reads[index]!++;
		account.bytes[index]! += bytes;
	}

	/** Notes that a read has been handed out. True if it was the last of a region that is checked on the way. */
	settle(key: RegionKey): boolean {
		return --this.account(key.store).reads[key.index]! === 0 && this.isCheckedOnTheWay(key);
	}

	/** The tensor that a region holds, unless it holds several. */
	tensorOf({store, index}: RegionKey): string | undefined {
		return this.account(store).tensors[index];
	}

	describe(key: RegionKey): StepRegion {
		const {file, offset, length, kind, digest} = regionAt(key.store, key.index);
		return {
			id: this.idOf(key), path: key.store.files[file]!.path, offset, length, kind, digest, isHashed: this.isCheckedOnTheWay(key),
		};
	}

	/** The regions that need a pass of their own, the bytes that are read only to be hashed, and every file that is read. */
	close(checkedWhole: Store[]): {separate: RegionKey[]; hashOnlyBytes: number; files: Set<StoredFile>} {
		const separate: RegionKey[] = [];
		const files = new Set(checkedWhole.flatMap(store => store.files));
		let hashOnlyBytes = 0;
		for (const store of new Set([...this.accounts.keys(), ...checkedWhole, ...this.share?.owners.keys() ?? []])) {
			const {reader, bytes} = this.account(store);
			const isWhole = checkedWhole.includes(store);
			for (let index = 0; index < store.regionCount; index++) {
				if (reader[index] === 0 && !(this.share ? this.owns({store, index}) : isWhole)) {
					continue;
				}

				const region = regionAt(store, index);
				files.add(store.files[region.file]!);
				if (this.isCheckedOnTheWay({store, index})) {
					hashOnlyBytes += region.kind === 'archive' ? 0 : Math.max(0, region.length - bytes[index]!);
				} else if (this.isChecked({store, index})) {
					separate.push({store, index});
					hashOnlyBytes += region.length;
				}
			}
		}

		return {separate, hashOnlyBytes, files};
	}

	private isCheckedOnTheWay({store, index}: RegionKey): boolean {
		return this.account(store).reader[index]! > 0 && this.isChecked({store, index});
	}

	private account(store: Store): Account {
		let account = this.accounts.get(store);
		if (!account) {
			const count = store.regionCount;
			account = {
				firstId: this.nextId, reader: new Int32Array(count), reads: new Int32Array(count), bytes: new Float64Array(count), tensors: Array.from({length: count}),
			};
			this.accounts.set(store, account);
			this.nextId += count;
		}

		return account;
	}
}
