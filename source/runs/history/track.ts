// Follows one tensor, or one expert of a fused tensor, from save to save. It keeps only what a finding can need, since
// a hundred saves of a large mixture have millions of figures.
import {nameOfPart} from '../anomalies.js';
import {type JumpLimits, JumpFinder, describeChange} from '../jumps.js';
import {deadKindOf} from '../ledger/statistics.js';
import type {StatisticsTable} from '../ledger/statistics-table.js';
import type {Sample} from './samples.js';
import type {Finding} from './result.js';

/** What one tensor, the whole model or the log shows. */
export type Sign = Omit<Finding, 'tensors'>;

/** A save's figures, with the steps between two saves and the least change of a norm that can be a jump. */
export type Reading = {sample: Sample; table: StatisticsTable; interval: number; leastJump: number};

// One tensor's norm wanders more than the model's. A tensor that starts at zero grows many times over at first.
const tensorJumpLimits: JumpLimits = {least: 0.25, leastAtFirst: 9};

/** The last saves in which a track has stood still. */
class Stillness {
	intervals = 0;
	/** The save before those, and the first of them. */
	since: Sample | undefined;
	first: Sample | undefined;

	add(sample: Sample, isStill: boolean): void {
		this.intervals = isStill ? this.intervals + 1 : 0;
		this.since = isStill ? this.since : sample;
		this.first = this.intervals === 1 ? sample : this.first;
	}
}

export class TensorTrack {
	readonly tensor: string;
	readonly expert: number | undefined;
	readonly unchanged = new Stillness();
	/** The last save that has it. */
	last: Sample | undefined;
	private readonly dtype: string;
	private readonly decayed: Stillness | undefined;
	private readonly jumps = new JumpFinder();
	private saves = 0;
	private norm = Number.NaN;
	private largest = Number.NaN;
	private checksum = 0;
	private isDead = false;
	private beganInfinite = false;
	private death: Sign | undefined;
	private infinity: Sign | undefined;
	private jump: Sign | undefined;

	constructor(tensor: string, dtype: string, expert?: number) {
		this.tensor = tensor;
		this.dtype = dtype;
		this.expert = expert;
		this.decayed = expert === undefined ? undefined : new Stillness();
	}

	/** Whether it is an expert whose last change was more than weight decay. */
	get isTrainedExpert(): boolean {
		return this.saves > 1 && this.decayed?.intervals === 0;
	}

	add({sample, table, interval, leastJump}: Reading, row: number): void {
		const norm = table.norm[row]!;
		const largest = table.largest[row]!;
		const inf = table.inf[row]!;
		// As a signed number it needs no allocation.
		// eslint-disable-next-line unicorn/prefer-math-trunc
		const checksum = table.checksum[row]! | 0;
		const isFirst = this.saves++ === 0;

		const deadKind = deadKindOf({max_abs: largest, nan: 0, inf});
		if (deadKind && !isFirst && !this.isDead) {
			this.death ??= this.signOf(deadKind, sample, `turned to ${deadKind}`);
		}

		// A mask may hold infinities from the start.
		this.beganInfinite ||= isFirst && inf > 0;
		if (inf > 0 && !this.beganInfinite) {
			this.infinity ??= this.signOf('non-finite', sample, 'has infinite values');
		}

		if (this.jumps.add(sample.step, norm, interval, tensorJumpLimits) && Math.abs(norm - this.norm) > leastJump) {
			this.jump ??= this.signOf('jump', sample, `jumped: its norm went ${describeChange(this.norm, norm)}`);
		}

		const isUnchanged = !isFirst && checksum === this.checksum
			&& Object.is(norm, this.norm) && Object.is(largest, this.largest);
		this.unchanged.add(sample, isUnchanged);
		this.decayed?.add(sample, isUnchanged || this.hasOnlyDecayed(norm, largest));
		this.norm = norm;
		this.largest = largest;
		this.checksum = checksum;
		this.isDead = deadKind !== undefined;
		this.last = sample;
	}

	/** A freeze is named only while the model moves. `trainedExperts` are the fused tensors with one that trains. */
	signs(isModelMoving: boolean, trainedExperts: ReadonlySet<string>): Sign[] {
		const {death, jump, infinity} = this;
		const stop = death ?? (isModelMoving ? this.freeze(trainedExperts.has(this.tensor)) : undefined);
		return [death && jump && jump.step >= death.step ? undefined : jump, stop, infinity]
			.filter(sign => sign !== undefined);
	}

	/**
	An expert that gets no tokens is still subject to weight decay, since it shares a parameter with the others. That
	scales all its values alike, so its norm and its largest value shrink by the same factor.
	*/
	private hasOnlyDecayed(norm: number, largest: number): boolean {
		const normChange = Math.log(norm / this.norm);
		return normChange < 0 && Math.abs(Math.log(largest / this.largest) - normChange) < 0.01 * -normChange;
	}

	private freeze(doOtherExpertsTrain: boolean): Sign | undefined {
		const {decayed, unchanged} = this;
		const {intervals, since, first} = decayed && decayed.intervals >= 2 ? decayed : unchanged;
		if (intervals === 0 || intervals < this.intervalsToBeFrozen() || this.isDead) {
			return undefined;
		}

		// A tensor that never moved was frozen on purpose. One expert cannot be, while the rest of its tensor trains.
		if (intervals === this.saves - 1 && !doOtherExpertsTrain) {
			return undefined;
		}

		const exception = intervals > unchanged.intervals ? ', except by weight decay' : '';
		return this.signOf('frozen', first!, `has not moved since step ${since!.step}${exception}`);
	}

	/** The still intervals it takes to be sure. Small updates are rounded away in half precision, and beside 1.0. */
	private intervalsToBeFrozen(): number {
		const isHalfPrecision = !/^F(?:32|64)$/.test(this.dtype);
		const isNormOrBias = /norm|(?:^|[._])(?:ln|bn)|bias|scale/i.test(this.tensor);
		if (isHalfPrecision && isNormOrBias) {
			return Infinity;
		}

		return isHalfPrecision || isNormOrBias ? 2 : 1;
	}

	private signOf(kind: Finding['kind'], {name, step}: Sample, statement: string): Sign {
		const {tensor, expert} = this;
		return {kind, tensor, expert, save: name, step, message: `${nameOfPart({tensor, expert})} ${statement}`};
	}
}
