// The messages between the main thread and a worker. A step carries all that it needs, so a worker holds no plan.
import type {Box} from '../core/box.js';
import type {ErrorReport, Problem} from '../core/errors.js';
import type {Expression, Header} from '../core/expression.js';
import type {Region} from '../core/file-table.js';
import type {Piece} from '../core/pieces.js';
import type {Deferred} from './plan.js';

export type StepRegion = Omit<Region, 'file'> & {
	/** Unique within the job. */
	id: number;
	path: string;
	/** No other worker reads the region, so this one hashes what it reads, until a `check` step compares the sum. */
	isHashed: boolean;
};

export type StepPiece = Omit<Piece, 'region'> & {region: StepRegion};

/** A stored tensor, with only the pieces that a step reads. */
export type StepTensor = Header & {pieces: StepPiece[]};

export type StepExpression = Expression<StepTensor>;

/** A position in an output file. */
export type FilePosition = {path: string; at: number};

export type ScanStep = {
	kind: 'scan';
	/** The index of the measurement in the plan. */
	measurement: number;
	/** An index for `anyPieceAt`. */
	piece: number;
	tensor: StepExpression;
	box: Box;
	wantsStatistics: boolean;
	wantsFingerprint: boolean;
	wantsCrc: boolean;
	byRow: boolean;
};

/** How far the checksums of a half-written output had got: its CRC-32s by number, and the bytes in its SHA-256. */
export type KeptOutput = {crcs: Map<number, number>; hashedBytes: number};

/** Bytes of output. `checksum` is their CRC-32, or with `blockBytes` the fingerprint of their blocks of that size. */
export type WrittenRange = FilePosition & {kind: 'written'; length: number; blockBytes?: number; checksum: number};

export type Step
	= | {kind: 'bytes'; to: FilePosition; data: Uint8Array; deferred?: Deferred[]}
	/** With `extendsCrc`, the step before it wrote the first bytes that its CRC-32 covers. */
		| {
			kind: 'copy';
			to: FilePosition;
			tensor: StepExpression;
			box: Box;
			crc?: number;
			extendsCrc?: boolean;
			byproductAt?: number;
		}
		| {kind: 'continue-output'; path: string} & KeptOutput
		| {kind: 'read-back'; range: WrittenRange}
	/** All that is written between these two is hashed. */
		| {kind: 'begin-hash'}
		| {kind: 'end-hash'; name: string}
		| ScanStep
		| {kind: 'digest'; measurement: number; tensor: StepExpression; box: Box}
		| {kind: 'statistics'; measurement: number; tensor: StepExpression; box: Box}
		| {kind: 'compare'; measurement: number; tensors: StepExpression[]; box: Box}
		| {kind: 'check'; region: StepRegion; tensor?: string};

export function expressionsOfStep(step: Extract<Step, {box: Box}>): StepExpression[] {
	return step.kind === 'compare' ? step.tensors : [step.tensor];
}

/** `squares` and `largest` are the sum of squares and the largest magnitude of the finite values. */
export type Scan = {nan: number; inf: number; squares: number; largest: number};

export const emptyScan = (): Scan => ({nan: 0, inf: 0, squares: 0, largest: 0});

export function addScans(total: Scan, scans: Scan[]): void {
	for (const {nan, inf, squares, largest} of scans) {
		total.nan += nan;
		total.inf += inf;
		total.squares += squares;
		total.largest = Math.max(total.largest, largest);
	}
}

export type Comparison = {isEqual: boolean; squares: number; changeSquares: number; largestChange: number};

export type ScanFinding = Scan & Pick<ScanStep, 'kind' | 'measurement' | 'piece' | 'box'> & {
	/** A 32-bit hash of the box's bytes, for weights and for tensors with replicas; otherwise 0. */
	fingerprint: number;
	/** With `wantsCrc`, the CRC-32 of the box's bytes; otherwise 0. */
	crc: number;
	/** With `byRow`, a scan for each index of the first axis, from `box.start[0]` on. */
	rows?: Scan[];
};

/** NaNs that were written, and the files that they came from; or finite values that became Inf in a cast or a sum. */
export type NonFiniteFinding = {tensor: string; count: number} & ({kind: 'nan'; files: string[]} | {kind: 'overflow'});

/** The sums of squares of the values that a step quantised, and of what they lost. */
export type QuantisationFinding = {kind: 'quantisation'; tensor: string; squares: number; errorSquares: number};

/** For the journal, from which a later run takes a `KeptOutput`. */
export type RunningChecksum
	= | {kind: 'running-crc'; path: string; crc: number; value: number}
		| {kind: 'running-sha256'; path: string; length: number};

export type WorkerFinding
	= | {kind: 'problem'; problem: Problem}
	/** An archive turned out to have been saved without checksums. */
		| {kind: 'unchecked'; tensor?: string}
		| {kind: 'sha256'; name: string; digest: string}
		| RunningChecksum
		| WrittenRange
		| NonFiniteFinding
		| QuantisationFinding
		| ScanFinding
		| {kind: 'digest'; measurement: number; digest: string}
		| {kind: 'statistics'; measurement: number; statistics: unknown}
		| {kind: 'compare'; measurement: number; box: Box} & Comparison;

/** An error as it crosses to the main thread, where `kind` picks its class again. */
export type Failure = ErrorReport & {kind: 'file' | 'user' | 'unexpected'};

/** A worker's answer to a batch of steps. */
export type WorkerReply = {findings: WorkerFinding[]} | {failure: Failure};

export type WorkerSetup = {
	counters: BigInt64Array;
	maxRate: number | undefined;
	openFiles: number;
	workers: number;
	wantsWrittenRanges?: boolean;
};

/** Indices into the counters that all threads share. */
export const counter = {progress: 0, written: 1, flushed: 2, paused: 3, rateClock: 4} as const;

/** Workers wait while this much output is not on disk. It bounds a trainer's wait for fsync, and what a kill loses. */
export const mostUnflushedBytes = 256 * (2 ** 20);

/** How finely work is cut. It is one object so that the fault tests can cut a tiny model as finely as a large one. */
export const granularity = {
	stepElements: 2 ** 24,
	// A batch is full at this many pieces or elements, or at a mixture of the two.
	batchPieces: 256,
	batchElements: 2 ** 23,
	// A worker fetches ahead only within its batch, so each batch starts with a wait for the bucket.
	batchGrowthInBucket: 8,
	flushBytes: 64 * (2 ** 20),
	// Slow work, and checks that write nothing, also reach the journal.
	unsavedMilliseconds: 2000,
};
