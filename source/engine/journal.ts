// The steps of a plan that are done, and what they found. A step is recorded only once its bytes are on the disk, so
// whatever the journal holds after a kill or a power cut was true. Its checksums tell whether it still is.
import {Buffer} from 'node:buffer';
import v8 from 'node:v8';
import {crc32} from 'node:zlib';
import {volume} from '../core/box.js';
import {getOrInsert} from '../core/collections.js';
import {widthOf} from '../core/dtypes.js';
import {readFile, sync, syncAll} from '../storage/files.js';
import {join, sep} from '../storage/location.js';
import {withOpenFile} from '../storage/open-file.js';
import {byproductBytesOf} from './byproducts.js';
import type {KeptOutput, RunningChecksum, Step, WorkerFinding, WrittenRange} from './steps.js';

/** What one flush has made safe. Outputs go by their names, since their directory is renamed between runs. */
type Entry = {
	/** The steps, by the two halves of their keys. */
	steps: Map<string, string[]>;
	/** Those that were written to. */
	outputs: Set<string>;
	bytes: number;
	/** By their stage. */
	findings: Map<number, WorkerFinding[]>;
};

export type JournalOptions = {
	file: string;
	/** Where the outputs are. */
	directory: string;
	/** Called after each entry is written, with the bytes of output that the journal then vouches for. */
	onSave: (bytes: number) => Promise<void>;
};

// Each entry follows its length and a CRC-32. That also covers all earlier entries, so a stale one never fits in.
const headerBytes = 8;

const mostPendingSteps = 4096;

const emptyEntry = (): Entry => ({steps: new Map(), outputs: new Set(), bytes: 0, findings: new Map()});

/** These say nothing of the inputs, and are of use only to a run that continues. */
export const isForJournal = (finding: WorkerFinding): finding is RunningChecksum | WrittenRange =>
	finding.kind === 'running-crc' || finding.kind === 'running-sha256' || finding.kind === 'written';

export function bytesWrittenBy(step: Extract<Step, {to: unknown}>): number {
	return step.kind === 'bytes' ? step.data.length : volume(step.box.size) * widthOf(step.tensor.dtype);
}

export class Journal {
	/** The bytes of output that earlier runs wrote. */
	keptBytes = 0;
	/** The same, with those that this run has saved. */
	savedBytes = 0;
	/** The names of the outputs that earlier runs wrote to. */
	readonly begun = new Set<string>();
	/** What earlier runs wrote, which must be read back before anything is built on it. */
	readonly written: WrittenRange[] = [];
	private readonly options: JournalOptions;
	private readonly done = new Map<string, Set<string>>();
	private readonly outputs = new Map<string, KeptOutput>();
	private readonly found = new Map<number, WorkerFinding[]>();
	private stage = 0;
	private pending = emptyEntry();
	private pendingSteps = 0;
	private length = 0;
	private crc = 0;
	private saving = Promise.resolve();

	constructor(options: JournalOptions) {
		this.options = options;
	}

	/** Whether earlier runs did nothing. */
	get isEmpty(): boolean {
		return this.done.size === 0;
	}

	/** Whether its file holds anything. */
	get hasSaved(): boolean {
		return this.length > 0;
	}

	/** Whether this run has done steps that are not saved. */
	get hasNews(): boolean {
		return this.pending.steps.size > 0;
	}

	/** Whether those are so many that they should not wait in memory any longer. */
	get isCrowded(): boolean {
		return this.pendingSteps >= mostPendingSteps;
	}

	/** What earlier runs found in the current stage. */
	get findings(): WorkerFinding[] {
		return this.found.get(this.stage) ?? [];
	}

	/** Reads what earlier runs have recorded, up to the first entry that was cut off. */
	read(): this {
		const data = readFile(this.options.file);
		while (this.length + headerBytes < data.length) {
			const start = this.length + headerBytes;
			const body = data.subarray(start, start + data.readUInt32LE(this.length));
			if (body.length === 0 || crc32(body, this.crc) !== data.readUInt32LE(this.length + 4)) {
				break;
			}

			// A typed array in it would be a view of the whole file, all of which would be copied to a worker with it.
			this.load(v8.deserialize(Buffer.from(body)) as Entry);
			this.crc = data.readUInt32LE(this.length + 4);
			this.length = start + body.length;
		}

		return this;
	}

	/** A plan may measure in several stages before it writes, and each numbers its measurements from 0. */
	nextStage(): void {
		this.stage++;
	}

	/** Whether an earlier run did this step. */
	has(step: Step): boolean {
		const key = this.keyOf(step);
		return key !== undefined && this.done.get(key[0])?.has(key[1]) === true;
	}

	/** The checksums that were running when an earlier run stopped writing this file. */
	checksumsOf(path: string): KeptOutput | undefined {
		return this.outputs.get(this.nameOf(path));
	}

	/** Notes a batch that a worker has done. */
	add(steps: Step[], findings: WorkerFinding[]): void {
		const {pending} = this;
		this.pendingSteps += steps.length;
		for (const step of steps) {
			const key = this.keyOf(step);
			if (key) {
				getOrInsert(pending.steps, key[0], () => []).push(key[1]);
			}

			if ('to' in step) {
				pending.outputs.add(this.nameOf(step.to.path));
				pending.bytes += bytesWrittenBy(step) + (step.kind === 'copy' ? byproductBytesOf(step) : 0);
			}
		}

		const found = getOrInsert(pending.findings, this.stage, () => []);
		for (const finding of findings) {
			found.push(isForJournal(finding) ? {...finding, path: this.nameOf(finding.path)} : finding);
		}
	}

	/**
	Records the batches that have been noted so far. `flushed` is a sync of their files that began after the last of
	them. Once a save has failed, all later ones do, since a gap would be taken for work that was done in order.
	*/
	async save(flushed?: Promise<void>): Promise<void> {
		const entry = this.pending;
		this.pending = emptyEntry();
		this.pendingSteps = 0;
		const files = [...entry.outputs].map(name => join(this.options.directory, name));
		this.saving = Promise.allSettled([this.saving, flushed ?? syncAll(files)]).then(async outcomes => {
			const failure = outcomes.find(outcome => outcome.status === 'rejected');
			if (failure) {
				throw failure.reason as Error;
			}

			return entry.steps.size > 0 ? this.append(entry) : undefined;
		});
		return this.saving;
	}

	private async append(entry: Entry): Promise<void> {
		const {file, onSave} = this.options;
		const body = v8.serialize(entry);
		const header = Buffer.alloc(headerBytes);
		this.crc = crc32(body, this.crc);
		header.writeUInt32LE(body.length);
		header.writeUInt32LE(this.crc, 4);
		withOpenFile(file, this.length === 0 ? 'create' : 'update', opened => {
			opened.write(Buffer.concat([header, body]), this.length);
		});
		this.length += headerBytes + body.length;
		this.savedBytes += entry.bytes;
		await onSave(this.savedBytes);
		await sync(file);
	}

	private load({steps, outputs, bytes, findings}: Entry): void {
		this.keptBytes += bytes;
		this.savedBytes += bytes;
		for (const [group, ids] of steps) {
			const done = getOrInsert(this.done, group, () => new Set<string>());
			for (const id of ids) {
				done.add(id);
			}
		}

		for (const name of outputs) {
			this.begun.add(name);
		}

		for (const [stage, ofStage] of findings) {
			for (const finding of ofStage) {
				if (isForJournal(finding)) {
					this.loadChecksum(finding);
				} else {
					getOrInsert(this.found, stage, () => []).push(finding);
				}
			}
		}
	}

	private loadChecksum(finding: RunningChecksum | WrittenRange): void {
		if (finding.kind === 'written') {
			this.written.push({...finding, path: join(this.options.directory, finding.path)});
			return;
		}

		const output = getOrInsert(this.outputs, finding.path, (): KeptOutput => ({crcs: new Map(), hashedBytes: 0}));
		if (finding.kind === 'running-crc') {
			output.crcs.set(finding.crc, finding.value);
		} else {
			output.hashedBytes = finding.length;
		}
	}

	private nameOf(path: string): string {
		return path.slice(this.options.directory.length + sep.length);
	}

	/** What names a step in every run of a plan, however many workers share it. */
	private keyOf(step: Step): [group: string, id: string] | undefined {
		if ('to' in step) {
			return [`write ${this.nameOf(step.to.path)}`, `${step.to.at}+${bytesWrittenBy(step)}`];
		}

		if ('measurement' in step) {
			const piece = step.kind === 'scan' ? step.piece : 0;
			return [`measure ${this.stage}`, [step.measurement, piece, step.box.start].join(' ')];
		}

		if (step.kind === 'check') {
			return [`check ${step.region.path}`, `${step.region.offset}+${step.region.length}`];
		}

		return step.kind === 'end-hash' ? ['hash', step.name] : undefined;
	}
}
