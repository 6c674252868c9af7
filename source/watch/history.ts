import {type Point, pointsOf} from '../runs/outlook.js';
import type {Row} from '../runs/rows.js';

const pointsKept = 400;
const memorySamplesKept = 120;
const memorySampleMilliseconds = 30_000;

/** What the directory no longer shows: saves that were rotated away, and free memory as it was. Both are bounded. */
export class History {
	/** The least free memory in each half minute, oldest first. */
	readonly memory: number[] = [];
	/** When the trainer last rotated a save away. */
	rotatedAt: number | undefined;
	private gone: Point[] = [];
	private sampledAt = 0;

	remember(row: Row): void {
		this.gone = [...this.gone, ...pointsOf([row])].slice(-pointsKept);
		this.rotatedAt = Date.now();
	}

	/** Every finished save that we know of, in order. One from a future that the run has since abandoned is left out. */
	points(rows: Row[]): Point[] {
		const present = pointsOf(rows);
		const places = new Set(present.map(point => point.place));
		const newest = present.at(-1)?.place ?? Infinity;
		return [...this.gone.filter(({place}) => place < newest && !places.has(place)), ...present].toSorted((a, b) => a.place - b.place);
	}

	sampleMemory(available: number, now: number): void {
		if (now - this.sampledAt < memorySampleMilliseconds) {
			this.memory.push(Math.min(this.memory.pop()!, available));
			return;
		}

		this.sampledAt = now;
		this.memory.push(available);
		this.memory.splice(0, this.memory.length - memorySamplesKept);
	}
}
