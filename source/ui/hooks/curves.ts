import {isDeepStrictEqual} from 'node:util';
import {useMemo, useRef} from 'react';
import type {RunSnapshot} from '../../watch/snapshot.js';
import {useScreenState} from '../context.js';
import {type NamedCurve, type Tick, curvesOfRun, ticksOfRun} from '../curves.js';
import type {Binding} from '../input/keymap.js';

export const useCurves = ({curves, points, metric}: RunSnapshot): NamedCurve[] =>
	useMemo(() => curvesOfRun({curves, points, metric}), [curves, points, metric]);

/** The rows change with every percent of a verification. The ticks do not, so no chart is drawn again for that. */
export function useTicks({points, rows, pinRows, troubles}: RunSnapshot): Tick[] {
	const ticks = useMemo(() => ticksOfRun({points, rows, pinRows, troubles}), [points, rows, pinRows, troubles]);
	const last = useRef(ticks);
	last.current = isDeepStrictEqual(last.current, ticks) ? last.current : ticks;
	return last.current;
}

/** The metric that a screen draws, and the key that switches it. It is kept by name, since a live log gains more. */
export function useMetricChoice(names: readonly string[], initial?: string): [string | undefined, Binding] {
	const [stored, choose] = useScreenState('metric', initial);
	const index = Math.max(0, names.indexOf(stored ?? ''));
	return [names[index], {
		keys: ['m', 'M'],
		help: 'draw the next metric, or the one before',
		hint: 'metric',
		disabled: names.length < 2 ? 'There is no other metric.' : undefined,
		run(key) {
			choose(names.at((index + (key === 'm' ? 1 : -1)) % names.length));
		},
	}];
}
