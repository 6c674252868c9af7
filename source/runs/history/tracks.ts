// What a history keeps of its saves' statistics, which it gets one at a time, oldest first.
import type {Buffer} from 'node:buffer';
import {getOrInsert} from '../../core/collections.js';
import {hasFloatDtype} from '../ledger/statistics.js';
import {type StatisticsTable, tensorsIn} from '../ledger/statistics-table.js';
import type {Sample} from './samples.js';
import {TensorTrack} from './track.js';

/** A change counts only if it is this large beside the median tensor's norm, since a tiny bias can do anything. */
const leastShareOfMedianNorm = 0.1;

/** In place of the norm of a tensor that a save does not have. */
export const absent = -1;

/** The rows of a table that hold each tensor, by its number, and each track. */
type Rows = {layout: Buffer; ofTensors: Map<number, number>; ofTracks: Map<TensorTrack, number>; wholes: number[]};

export class Tracks {
	readonly samples: Sample[] = [];
	/** The samples without a NaN. Beside one, the norms mean nothing, so only these reach the tracks. */
	readonly sound: Sample[] = [];
	/** The number of each floating-point tensor. */
	readonly tensors = new Map<string, number>();
	/** For each sample, the norm of each tensor by its number. It is NaN for a tensor with a NaN. */
	readonly norms: Float64Array[] = [];
	/** The usual steps between two saves. */
	readonly interval: number;
	private readonly byPart = new Map<string, TensorTrack>();
	private rows: Rows | undefined;
	private leastJump: number | undefined;

	constructor(interval: number) {
		this.interval = interval;
	}

	get all(): TensorTrack[] {
		return [...this.byPart.values()].filter(({last}) => last);
	}

	/** A corrupt save has no table. */
	add(sample: Sample, table: StatisticsTable | undefined): void {
		this.samples.push(sample);
		if (!table) {
			this.norms.push(new Float64Array());
			return;
		}

		const rows = this.rows?.layout.equals(table.layout) ? this.rows : this.findRows(table);
		this.rows = rows;
		const norms = new Float64Array(this.tensors.size).fill(absent);
		for (const [tensor, row] of rows.ofTensors) {
			norms[tensor] = table.nan[row]! > 0 ? Number.NaN : table.norm[row]!;
		}

		this.norms.push(norms);
		if (table.nan.some(count => count > 0)) {
			return;
		}

		this.sound.push(sample);
		this.leastJump ??= leastShareOfMedianNorm * medianOf(rows.wholes.map(row => table.norm[row]! || 0));
		const reading = {sample, table, interval: this.interval, leastJump: this.leastJump};
		for (const [track, row] of rows.ofTracks) {
			track.add(reading, row);
		}
	}

	private findRows(table: StatisticsTable): Rows {
		const rows: Rows = {layout: table.layout, ofTensors: new Map(), ofTracks: new Map(), wholes: []};
		for (const {name, dtype, experts, row} of tensorsIn(table)) {
			rows.wholes.push(row);
			if (!hasFloatDtype({dtype})) {
				continue;
			}

			rows.ofTensors.set(getOrInsert(this.tensors, name, () => this.tensors.size), row);
			if (experts === 0) {
				rows.ofTracks.set(getOrInsert(this.byPart, name, () => new TensorTrack(name, dtype)), row);
			}

			for (let expert = 0; expert < experts; expert++) {
				const part = `${name}\0${expert}`;
				const track = getOrInsert(this.byPart, part, () => new TensorTrack(name, dtype, expert));
				rows.ofTracks.set(track, row + 1 + expert);
			}
		}

		return rows;
	}
}

const medianOf = (values: number[]): number => values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)] ?? 0;
