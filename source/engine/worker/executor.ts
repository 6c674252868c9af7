import {Buffer} from 'node:buffer';
import {type Hash, createHash} from 'node:crypto';
import {crc32} from 'node:zlib';
import {type Box, slice, volume, windows} from '../../core/box.js';
import {widthOf} from '../../core/dtypes.js';
import {DamageError, FileError} from '../../core/errors.js';
import {expectReads} from '../../storage/files.js';
import {operationOf} from '../operands.js';
import type {OperationNode} from '../operations/operation.js';
import {
	type WorkerFinding, type ScanStep, type Step, type StepExpression, type WorkerSetup, addScans, emptyScan,
} from '../steps.js';
import {compareInto} from './compare.js';
import {Disk} from './disk.js';
import {Evaluator} from './evaluator.js';
import {bytesAt, windowBytes, windowElements, withBuffer} from './memory.js';
import {expectedReadsOf} from './read-ahead.js';
import {type OpenArchive, Reader} from './reader.js';
import {type ScannedValues, countNonFinite, fingerprintOf, scanInto} from './scan.js';
import {windowsOf} from './windows.js';
import {WrittenRanges, isAsWritten} from './written.js';

type StepOf<Kind> = Step & {kind: Kind};

/** Does steps, a window at a time. */
export class Executor {
	private readonly disk: Disk;
	private readonly reader: Reader;
	private readonly evaluator: Evaluator;
	private readonly crcs = new Map<number, number>();
	private readonly workers: number;
	private readonly written: WrittenRanges | undefined;
	private outputHash: Hash | undefined;
	/** The file that `outputHash` is of, and how much of it has been hashed. */
	private hashed: {path: string; length: number} | undefined;

	constructor(setup: WorkerSetup, openArchive: OpenArchive) {
		this.workers = setup.workers;
		this.written = setup.wantsWrittenRanges ? new WrittenRanges() : undefined;
		this.disk = new Disk(setup);
		this.reader = new Reader(this.disk, openArchive);
		this.evaluator = new Evaluator(this.reader);
	}

	/** No file stays open between batches. */
	runBatch(steps: Step[]): WorkerFinding[] {
		expectReads(expectedReadsOf(steps), this.workers);
		const findings: WorkerFinding[] = [];
		for (const step of steps) {
			try {
				findings.push(...[this.run(step) ?? []].flat());
			} catch (error) {
				if (!(error instanceof DamageError)) {
					throw error;
				}

				findings.push({kind: 'problem', problem: error.problem});
				if ('to' in step) {
					break;
				}
			}
		}

		if (this.outputHash && this.hashed) {
			findings.push({kind: 'running-sha256', ...this.hashed});
		}

		this.reader.forget();
		this.disk.closeAll();
		return [...findings, ...this.written?.take() ?? []];
	}

	private run(step: Step): WorkerFinding | WorkerFinding[] | void {
		switch (step.kind) {
			case 'bytes': {
				this.writeBytes(step);
				break;
			}

			case 'copy': {
				return this.writeTensor(step);
			}

			case 'begin-hash': {
				this.outputHash = createHash('sha256');
				this.hashed = undefined;
				break;
			}

			case 'continue-output': {
				this.continueOutput(step);
				break;
			}

			case 'read-back': {
				const {path} = step.range;
				if (!isAsWritten(step.range, this.disk)) {
					throw new FileError('ECHANGED', `${path} has changed since it was written.`, {path});
				}

				break;
			}

			case 'end-hash': {
				const digest = this.outputHash!.digest('hex');
				this.outputHash = undefined;
				return {kind: 'sha256', name: step.name, digest};
			}

			case 'scan': {
				return this.scan(step);
			}

			case 'digest': {
				const hash = createHash('sha256');
				this.forEachWindow(step.tensor, step.box, data => {
					hash.update(data);
				});
				return {kind: 'digest', measurement: step.measurement, digest: hash.digest('hex')};
			}

			case 'statistics': {
				const node = step.tensor as OperationNode;
				const statistics = operationOf(node).measuring!.measure(node, this.evaluator);
				return {kind: 'statistics', measurement: step.measurement, statistics};
			}

			case 'compare': {
				return this.compare(step);
			}

			case 'check': {
				const hasChecksums = this.reader.check(step.region, step.tensor);
				return hasChecksums ? undefined : {kind: 'unchecked', tensor: step.tensor};
			}
		}
	}

	private forEachWindow(
		tensor: StepExpression,
		box: Box,
		use: (data: Uint8Array, values: ScannedValues) => void,
	): void {
		for (const window of windowsOf(tensor, box)) {
			this.evaluator.withValues(tensor, window, pointer => {
				const count = volume(window.size);
				use(bytesAt(pointer, count * widthOf(tensor.dtype)), {dtype: tensor.dtype, pointer, count});
			});
		}
	}

	private write(path: string, data: Uint8Array, position: number): void {
		this.outputHash?.update(data);
		this.hashed = {path, length: position + data.length};
		this.disk.write(path, data, position);
	}

	/** The state of a SHA-256 cannot be saved, so what an earlier run wrote is hashed again. */
	private continueOutput({path, crcs, hashedBytes}: StepOf<'continue-output'>): void {
		for (const [number, value] of crcs) {
			this.crcs.set(number, value);
		}

		if (hashedBytes === 0) {
			return;
		}

		withBuffer(windowBytes, buffer => {
			for (let position = 0; position < hashedBytes; position += windowBytes) {
				const block = bytesAt(buffer, Math.min(windowBytes, hashedBytes - position));
				this.disk.read(path, block, position);
				this.outputHash!.update(block);
			}
		});
		// It is open only for reading.
		this.disk.closeAll();
		this.hashed = {path, length: hashedBytes};
	}

	private writeBytes({to, data, deferred = []}: StepOf<'bytes'>): void {
		// The message is this worker's own copy already.
		const bytes = Buffer.from(data.buffer, data.byteOffset, data.length);
		for (const value of deferred) {
			if ('crc' in value) {
				bytes.writeUInt32LE(this.crcs.get(value.crc)!, value.at);
			}
		}

		this.write(to.path, bytes, to.at);
		this.written?.addBytes(to, bytes);
	}

	private writeTensor({tensor, box, to, byproductAt, crc: crcNumber, extendsCrc}: StepOf<'copy'>): WorkerFinding[] {
		let {at} = to;
		let crc = extendsCrc && crcNumber !== undefined ? this.crcs.get(crcNumber)! : 0;
		let nans = 0;
		this.evaluator.overflows = 0;
		this.evaluator.quantised = {squares: 0, errorSquares: 0};
		this.evaluator.writeByproduct = (data, offset) => {
			if (byproductAt !== undefined) {
				this.disk.write(to.path, data, byproductAt + offset);
				this.written?.addBytes({path: to.path, at: byproductAt + offset}, data);
			}
		};

		this.forEachWindow(tensor, box, (data, values) => {
			crc = crcNumber === undefined ? 0 : crc32(data, crc);
			const position = {path: to.path, at};
			this.write(to.path, data, at);
			at += data.length;
			// Last, since they may grow the memory, which detaches `data`.
			this.written?.addValues(position, values);
			nans += countNonFinite(values).nan;
		});
		this.evaluator.writeByproduct = undefined;
		const findings: WorkerFinding[] = [];
		if (crcNumber !== undefined) {
			this.crcs.set(crcNumber, crc);
			findings.push({kind: 'running-crc', path: to.path, crc: crcNumber, value: crc});
		}

		if (nans > 0) {
			findings.push({kind: 'nan', tensor: tensor.name, count: nans, files: this.evaluator.filesOf(tensor, box)});
		}

		if (this.evaluator.overflows > 0) {
			findings.push({kind: 'overflow', tensor: tensor.name, count: this.evaluator.overflows});
		}

		if (this.evaluator.quantised.squares > 0) {
			findings.push({kind: 'quantisation', tensor: tensor.name, ...this.evaluator.quantised});
		}

		return findings;
	}

	private scan(step: ScanStep): WorkerFinding | undefined {
		const {measurement, piece, tensor, box, wantsStatistics, wantsFingerprint, wantsCrc, byRow} = step;
		const parts = byRow ? Array.from({length: box.size[0]!}, (_, row) => slice(box, 0, row, 1)) : [box];
		let fingerprint = 0;
		let crc = 0;
		const scans = parts.map(part => {
			const scan = emptyScan();
			this.forEachWindow(tensor, part, (data, values) => {
				crc = wantsCrc ? crc32(data, crc) : 0;
				fingerprint = wantsFingerprint ? fingerprintOf(values, fingerprint) : 0;
				scanInto(scan, values, wantsStatistics);
			});
			return scan;
		});

		const total = emptyScan();
		addScans(total, scans);
		if (!wantsStatistics && !wantsFingerprint && !wantsCrc && total.nan + total.inf === 0) {
			return undefined;
		}

		return {kind: 'scan', measurement, piece, box, fingerprint, crc, ...total, rows: byRow ? scans : undefined};
	}

	private compare({measurement, tensors, box}: StepOf<'compare'>): WorkerFinding {
		const [a, b] = tensors as [StepExpression, StepExpression];
		const comparison = {isEqual: a.dtype === b.dtype, squares: 0, changeSquares: 0, largestChange: 0};
		for (const window of windows(box, windowElements)) {
			const count = volume(window.size);
			this.evaluator.withValues(a, window, first => {
				this.evaluator.withValues(b, window, second => {
					const values = {dtype: a.dtype, pointer: first, count};
					compareInto(comparison, values, {dtype: b.dtype, pointer: second, count});
				});
			});
		}

		return {kind: 'compare', measurement, box, ...comparison};
	}
}
