import type {CurvePoint} from './run-log.js';

export type CurveOptions = {
	/** A curve of up to this many points is exact. */
	mostPoints: number;
	/** Thinning keeps the last point at or before each of these. */
	keptSteps: () => number[];
};

/** The newest points are never thinned, since a save appears only after its step has been logged. */
const shareOfExactTail = 1 / 8;
/** Each bucket keeps two points. */
const bucketsPerPoint = 1 / 4;

/** The values of one tag, in bounded memory. */
export class Curve {
	/** Every point from this step on is still there. */
	exactFrom = -Infinity;
	/** How many points it was given. */
	count = 0;
	private readonly steps: number[] = [];
	private readonly values: number[] = [];
	private readonly options: CurveOptions;
	private limit: number;

	constructor(options: CurveOptions) {
		this.options = options;
		this.limit = options.mostPoints;
	}

	get lastStep(): number {
		return this.steps.at(-1) ?? -Infinity;
	}

	/** A step that does not rise replaces the points from it on. */
	add(step: number, value: number): void {
		if (step <= this.lastStep) {
			this.dropFrom(step);
		}

		this.count++;
		this.steps.push(step);
		if (this.values.push(value) > this.limit) {
			this.thin();
		}
	}

	dropFrom(step: number): void {
		const length = this.steps.findLastIndex(earlier => earlier < step) + 1;
		this.steps.length = length;
		this.values.length = length;
		this.exactFrom = Math.min(this.exactFrom, step);
	}

	/** The last point at or before a step, or the one `back` places before that. */
	pointAt(step: number, back = 0): CurvePoint | undefined {
		const index = this.indexAt(step) - back;
		return index < 0 ? undefined : [this.steps[index]!, this.values[index]!];
	}

	/** With `most`, about that many at most. */
	points(most = Infinity): CurvePoint[] {
		const {steps, values} = this;
		const isKept = steps.length > most ? markExtremes(steps, values, steps.length, most / 2) : undefined;
		return steps.map((step, index): CurvePoint => [step, values[index]!])
			.filter((_, index) => isKept?.[index] ?? true);
	}

	private indexAt(step: number): number {
		let [low, high] = [0, this.steps.length];
		while (low < high) {
			const middle = Math.floor((low + high) / 2);
			[low, high] = this.steps[middle]! <= step ? [middle + 1, high] : [low, middle];
		}

		return low - 1;
	}

	private thin(): void {
		const {steps, values} = this;
		const {mostPoints, keptSteps} = this.options;
		const tailStart = steps.length - Math.ceil(mostPoints * shareOfExactTail);
		const isKept = markExtremes(steps, values, tailStart, mostPoints * bucketsPerPoint).fill(1, tailStart);
		for (const step of keptSteps()) {
			isKept[Math.max(0, this.indexAt(step))] = 1;
		}

		this.exactFrom = Math.max(this.exactFrom, steps[tailStart]!);
		let length = 0;
		for (const [index, element] of isKept.entries()) {
			steps[length] = steps[index]!;
			values[length] = values[index]!;
			length += element;
		}

		steps.length = length;
		values.length = length;
		this.limit = Math.max(mostPoints, Math.ceil(1.5 * length));
	}
}

/**
Of the first `length` points, marks the two ends, and each bucket's lowest, highest and first non-finite one.
A bucket's width is a power of two, so thinning again only joins buckets, and loses no spike to a moving edge.
*/
function markExtremes(steps: number[], values: number[], length: number, mostBuckets: number): Uint8Array {
	const width = 2 ** Math.ceil(Math.log2((steps[length - 1]! - steps[0]! + 1) / mostBuckets));
	const marks = new Uint8Array(steps.length).fill(1, 0, 1).fill(1, length - 1, length);
	for (let index = 0; index < length;) {
		const end = (Math.floor(steps[index]! / width) + 1) * width;
		// Until one is found, each is the first point, which is marked anyway.
		let [lowest, highest, notFinite] = [0, 0, 0];
		do {
			const value = values[index]!;
			if (Number.isFinite(value)) {
				lowest = lowest === 0 || value < values[lowest]! ? index : lowest;
				highest = highest === 0 || value > values[highest]! ? index : highest;
			} else if (notFinite === 0) {
				notFinite = index;
			}

			index++;
		} while (index < length && steps[index]! < end);

		marks[lowest] = 1;
		marks[highest] = 1;
		marks[notFinite] = 1;
	}

	return marks;
}
