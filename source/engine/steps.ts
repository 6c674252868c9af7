// What the main thread and a worker say to each other. A step carries all that it needs, so a worker holds no plan.
import type {Box} from '../checkpoint/box.js';
import type {Dtype, FloatDtype} from '../checkpoint/dtypes.js';
import type {Problem} from '../checkpoint/errors.js';
import type {Tensor} from '../checkpoint/model.js';
import type {Piece} from '../checkpoint/pieces.js';
import type {Region} from '../checkpoint/file-table.js';
import type {Deferred} from './plan.js';

export type StepRegion = Omit<Region, 'file'> & {
	/** Unique within the job. */
	id: number;
	path: string;
	/** This worker alone reads the region, so it hashes what it reads until a `check` step closes the sum. */
	isHashed: boolean;
};

export type StepPiece = Omit<Piece, 'region'> & {region: StepRegion};

/** A tensor, with only the pieces that a step reads. */
export type Source = Pick<Tensor, 'name' | 'dtype' | 'storedAs'> & {pieces: StepPiece[]};

export type Target = {path: string; at: number};

export type Step
	= | {kind: 'bytes'; to: Target; data: Uint8Array; deferred?: Deferred[]}
		| {kind: 'copy'; to: Target; sources: Source[]; box: Box; dtype: Dtype; crc?: number}
		| {kind: 'mean'; to: Target; sources: Source[]; box: Box; dtype: FloatDtype; weights?: number[]}
	/** All that is written between these two is hashed. */
		| {kind: 'begin-hash'}
		| {kind: 'end-hash'; name: string}
		| {kind: 'scan'; probe: number; piece: number; sources: Source[]; box: Box; wantsStatistics: boolean; wantsCrc: boolean}
		| {kind: 'digest' | 'compare'; probe: number; sources: Source[]; box: Box}
		| {kind: 'check'; region: StepRegion; tensor?: string};

export type Scan = {nan: number; inf: number; squares: number; largest: number};

export type Comparison = {isEqual: boolean; squares: number; changeSquares: number; largestChange: number};

export type Finding
	= | {kind: 'problem'; problem: Problem}
	/** An archive turned out to carry no checksums. */
		| {kind: 'unchecked'; tensor?: string}
		| {kind: 'sha256'; name: string; digest: string}
	/** Finite values that became Inf in a cast or a sum. */
		| {kind: 'overflow'; tensor: string; count: number}
	/** A piece's index past the tensor's own pieces counts on into its replicas. */
		| {kind: 'scan'; probe: number; piece: number; box: Box; crc: number} & Scan
		| {kind: 'digest'; probe: number; digest: string}
		| {kind: 'compare'; probe: number; box: Box} & Comparison;

export type Reply = {findings: Finding[]} | {failure: {message: string; code?: string; isExpected: boolean}};

export type WorkerSetup = {counters: BigInt64Array; maxRate: number | undefined; openFiles: number};

/** The places in the shared counters. */
export const counter = {
	progress: 0, written: 1, flushed: 2, paused: 3, rateClock: 4,
} as const;

/** Workers wait while this much of what they wrote is not yet on the disk, so that a trainer's own save is not stuck behind it. */
export const mostUnflushedBytes = 512 * (2 ** 20);
