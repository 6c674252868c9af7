import type {RunSnapshot} from '../../../watch/snapshot.js';
import {type Point, rangeOf} from '../../layout/plot.js';
import {curveOf} from '../checkpoints/trends.js';

/** What the runs of a sweep are compared by. */
export type SweepMetric = {
	name: string;
	mode: 'min' | 'max' | undefined;
	/** Only of the runs that have recorded it. */
	curves: ReadonlyMap<RunSnapshot, readonly Point[]>;
	latestOf: (run: RunSnapshot) => number | undefined;
	/** Its best value in any save of the run, if it is known which way is better. */
	bestOf: (run: RunSnapshot) => number | undefined;
};

const loss = {name: 'loss', mode: 'min'} as const;

/** The metric of the first run that has one, or else the loss. */
export function sweepMetric(runs: readonly RunSnapshot[]): SweepMetric {
	const {name, mode} = runs.find(({metric}) => metric)?.metric ?? loss;
	const atSaves = new Map(runs.map(run =>
		[run, curveOf(run.points, point => point.metrics?.[name] ?? (name === loss.name ? point.loss : undefined))]));
	// The trainer's log has more points than the saves, but only of the run's own metric.
	const logged = ({metric = loss, curve}: RunSnapshot) => metric.name === name && curve?.length ? curve : undefined;
	const all = runs.map(run => [run, logged(run) ?? atSaves.get(run)!] as const);
	const curves = new Map(all.filter(([, points]) => points.length > 0));

	return {
		name,
		mode,
		curves,
		latestOf: run => curves.get(run)?.at(-1)?.[1],
		bestOf(run) {
			const values = atSaves.get(run)?.map(([, value]) => value) ?? [];
			return mode && values.length > 0 ? rangeOf(values)[mode === 'min' ? 'least' : 'most'] : undefined;
		},
	};
}
