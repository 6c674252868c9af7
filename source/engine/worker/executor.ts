import {Buffer} from 'node:buffer';
import {type Hash, createHash} from 'node:crypto';
import {crc32} from 'node:zlib';
import {type Box, volume, windows} from '../../checkpoint/box.js';
import {type FloatDtype, widthOf} from '../../checkpoint/dtypes.js';
import {DamageError} from '../../checkpoint/errors.js';
import type {
	Finding, Source, Step, WorkerSetup,
} from '../steps.js';
import {castWindow} from './cast.js';
import {compareInto} from './compare.js';
import {Disk} from './disk.js';
import {
	buffers, bytesAt, windowBytes, windowElements,
} from './kernels.js';
import {averageWindow} from './mean.js';
import {type OpenArchive, Reader} from './reader.js';
import {emptyScan, scanInto} from './scan.js';

type StepOf<Kind> = Step & {kind: Kind};

/** Does steps, a window at a time. */
export class Executor {
	private readonly disk: Disk;
	private readonly reader: Reader;
	private readonly crcs = new Map<number, number>();
	private outputHash: Hash | undefined;

	constructor(setup: WorkerSetup, openArchive: OpenArchive) {
		this.disk = new Disk(setup);
		this.reader = new Reader(this.disk, openArchive);
	}

	/** No file stays open between batches. */
	runBatch(steps: Step[]): Finding[] {
		const findings: Finding[] = [];
		for (const step of steps) {
			try {
				const finding = this.run(step);
				if (finding) {
					findings.push(finding);
				}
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

		this.reader.forget();
		this.disk.closeAll();
		return findings;
	}

	private run(step: Step): Finding | void {
		switch (step.kind) {
			case 'bytes': {
				this.writeBytes(step);
				break;
			}

			case 'copy':
			case 'mean': {
				return this.writeTensor(step);
			}

			case 'begin-hash': {
				this.outputHash = createHash('sha256');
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
				for (const data of this.readWindows(step.sources[0]!, step.box)) {
					hash.update(data);
				}

				return {kind: 'digest', probe: step.probe, digest: hash.digest('hex')};
			}

			case 'compare': {
				return this.compare(step.probe, step.sources[0]!, step.sources[1]!, step.box);
			}

			case 'check': {
				return this.reader.check(step.region, step.tensor) ? undefined : {kind: 'unchecked', tensor: step.tensor};
			}
		}
	}

	private * readWindows(source: Source, box: Box): Generator<Uint8Array> {
		const width = widthOf(source.dtype);
		for (const window of windows(box, windowBytes / width)) {
			this.reader.read(source, window, buffers.input);
			yield bytesAt(buffers.input, volume(window.size) * width);
		}
	}

	private write(path: string, data: Uint8Array, position: number): void {
		this.outputHash?.update(data);
		this.disk.write(path, data, position);
	}

	private writeBytes({to, data, deferred = []}: StepOf<'bytes'>): void {
		const copy = Buffer.from(data);
		for (const value of deferred) {
			if ('crc' in value) {
				copy.writeUInt32LE(this.crcs.get(value.crc)!, value.at);
			}
		}

		this.write(to.path, copy, to.at);
	}

	private writeTensor(step: StepOf<'copy' | 'mean'>): Finding | undefined {
		const source = step.sources[0]!;
		const slot = step.kind === 'copy' ? step.crc : undefined;
		let {at} = step.to;
		let crc = 0;
		let overflows = 0;
		const write = (data: Uint8Array): void => {
			crc = slot === undefined ? 0 : crc32(data, crc);
			this.write(step.to.path, data, at);
			at += data.length;
		};

		if (step.kind === 'copy' && step.dtype === source.dtype) {
			for (const data of this.readWindows(source, step.box)) {
				write(data);
			}
		} else {
			for (const window of windows(step.box, windowElements)) {
				overflows += step.kind === 'mean' ? averageWindow(this.reader, step, window) : this.cast(source, window, step.dtype as FloatDtype);
				write(bytesAt(buffers.output, volume(window.size) * widthOf(step.dtype)));
			}
		}

		if (slot !== undefined) {
			this.crcs.set(slot, crc);
		}

		return overflows > 0 ? {kind: 'overflow', tensor: source.name, count: overflows} : undefined;
	}

	private cast(source: Source, window: Box, dtype: FloatDtype): number {
		this.reader.read(source, window, buffers.input);
		return castWindow(source.dtype as FloatDtype, dtype, volume(window.size));
	}

	private scan({probe, piece, sources: [source], box, wantsStatistics, wantsCrc}: StepOf<'scan'>): Finding | undefined {
		const {dtype} = source!;
		const scan = emptyScan();
		let crc = 0;
		for (const data of this.readWindows(source!, box)) {
			crc = wantsCrc ? crc32(data, crc) : 0;
			scanInto(scan, {dtype, pointer: buffers.input, count: data.length / widthOf(dtype)}, wantsStatistics);
		}

		const isWorthTelling = wantsStatistics || wantsCrc || scan.nan + scan.inf > 0;
		return isWorthTelling
			? {
				kind: 'scan', probe, piece, box, crc, ...scan,
			}
			: undefined;
	}

	private compare(probe: number, first: Source, second: Source, box: Box): Finding {
		const comparison = {
			isEqual: first.dtype === second.dtype, squares: 0, changeSquares: 0, largestChange: 0,
		};
		for (const window of windows(box, windowElements)) {
			this.reader.read(first, window, buffers.input);
			this.reader.read(second, window, buffers.second);
			compareInto(comparison, first.dtype, second.dtype, volume(window.size));
		}

		return {
			kind: 'compare', probe, box, ...comparison,
		};
	}
}
