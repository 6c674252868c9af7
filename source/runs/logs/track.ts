import {Curve, type CurveOptions} from './curve.js';
import {Detector} from './detector.js';
import type {LogAxis} from './formats/log-format.js';
import type {Restart} from './rollbacks.js';
import type {Trouble} from './run-log.js';
import {type StandardName, standardNameOf} from './tags.js';

/** The speed is measured over the last 15 to 30 minutes. */
const speedMilliseconds = 900_000;
/** Fewer pauses than this say nothing of how long one may be. */
const fewestPauses = 3;
const mostRestarts = 100;

type Moment = {position: number; time: number};

/** All that is known of one tag: its curve, its troubles, and the pace at which it is logged. */
export class Track {
	readonly tag: string;
	readonly axis: LogAxis;
	readonly standardName: StandardName | undefined;
	readonly curve: Curve;
	/** Only a loss and a gradient norm have one. */
	readonly detector: Detector | undefined;
	/** Which file gave its last point, counting from the oldest. */
	writer = -1;
	/** When its last point was logged. */
	time: number | undefined;
	/** Of a loss or a gradient norm, earliest first. */
	restarts: Restart[] = [];
	firstPosition = Infinity;
	/** Its last position and its last divergence, which the curve and the detector forget when the run goes back. */
	private reached = -Infinity;
	private divergence: Trouble | undefined;
	private stride = 0;
	private anchors: [older: Moment, newer: Moment] | undefined;
	private pauses = 0;
	private longest = 0;

	constructor(tag: string, axis: LogAxis, curveOptions: CurveOptions) {
		this.tag = tag;
		this.axis = axis;
		this.standardName = standardNameOf(tag);
		this.curve = new Curve(curveOptions);
		const isJudged = this.standardName === 'loss' || this.standardName === 'grad_norm';
		this.detector = isJudged ? new Detector(this.standardName) : undefined;
	}

	/** The longest time between two points of one attempt, such as for an evaluation or a save. */
	get longestPause(): number | undefined {
		return this.pauses >= fewestPauses ? this.longest : undefined;
	}

	/** The stretch over which the speed is measured. */
	get recentSpan(): [from: Moment, to: Moment] | undefined {
		const {anchors, time, curve} = this;
		return anchors && time! > anchors[0].time ? [anchors[0], {position: curve.lastStep, time: time!}] : undefined;
	}

	add(position: number, value: number, writer: number, time: number | undefined): void {
		if (position < this.curve.lastStep) {
			this.dropFrom(position);
		}

		if (this.detector) {
			this.noteRestart(position, writer, time);
		}

		if (writer !== this.writer) {
			this.writer = writer;
			this.anchors = undefined;
		}

		this.curve.add(position, value);
		this.detector?.add(position, value);
	}

	/** Says when the last point was logged. */
	stamp(time: number): void {
		if (!this.anchors) {
			const moment = {position: this.curve.lastStep, time};
			this.anchors = [moment, moment];
		} else if (time > this.time!) {
			this.pauses++;
			this.longest = Math.max(this.longest, time - this.time!);
			if (time - this.anchors[1].time > speedMilliseconds) {
				this.anchors = [this.anchors[1], {position: this.curve.lastStep, time}];
			}
		}

		this.time = time;
	}

	dropFrom(position: number): void {
		if (position <= this.curve.lastStep) {
			this.divergence ??= this.detector?.troubles.find(({kind}) => kind === 'diverged');
			this.curve.dropFrom(position);
			this.detector?.rewind(position, this.curve.points());
			this.anchors = undefined;
		}
	}

	private noteRestart(position: number, writer: number, time: number | undefined): void {
		const {reached, stride, divergence} = this;
		const last = this.restarts.at(-1);
		if (reached === -Infinity) {
			this.firstPosition = position;
		} else if (writer === this.writer && position >= reached) {
			this.stride = position - reached || stride;
			if (position > reached && last?.positions.length === 1 && last.positions[0] === reached) {
				last.positions.push(position);
			}
		} else if (position !== reached && (time ?? Infinity) >= (this.time ?? 0)) {
			// A file that began while the one before it still grew is another rank's, or an evaluator's.
			const restart = {positions: [position], time, reached, stride, divergence};
			this.restarts = [...this.restarts, restart].slice(-mostRestarts);
		}

		this.reached = position;
		this.divergence = undefined;
	}
}
