import {Curve, type CurveOptions} from './curve.js';
import {Detector} from './detector.js';
import type {LogAxis} from './formats/log-format.js';
import {type StandardName, standardNameOf} from './tags.js';

/** The speed is measured over the last 15 to 30 minutes. */
const speedMilliseconds = 900_000;
/** Fewer pauses than this say nothing of how long one may be. */
const fewestPauses = 3;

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

	add(position: number, value: number, writer: number): void {
		if (position < this.curve.lastStep) {
			this.dropFrom(position);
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
			this.curve.dropFrom(position);
			this.detector?.rewind(position, this.curve.points());
			this.anchors = undefined;
		}
	}
}
