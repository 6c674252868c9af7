// What there is to draw of a run: its log, and what is known of each save.
import type {CurvePoint} from '../runs/logs/run-log.js';
import type {Point} from '../runs/outlook.js';
import {positionOf} from '../runs/save.js';
import {isDamaged} from '../runs/status.js';
import type {RunSnapshot} from '../watch/snapshot.js';
import {type TextStyle, styles} from './theme.js';

export type NamedCurve = {name: string; points: readonly CurvePoint[]};

/** A step to point out on a chart's axis. Where two share a cell, the later in the list is shown. */
export type Tick = {step: number; glyph: string; style: TextStyle};

export const weightNorm = 'norm';

/** The loss and the run's metric, then all else that was logged or scored, and last the L2 norm of the weights. */
export function curvesOfRun({curves, points: saves, metric}: Pick<RunSnapshot, 'curves' | 'points' | 'metric'>) {
	const scored = saves.flatMap(({metrics = {}}) => Object.keys(metrics));
	const names = new Set(['loss', metric?.name ?? 'loss', ...Object.keys(curves), ...scored, weightNorm]);
	const atSaves = (name: string): CurvePoint[] => curveAtSaves(saves, name);
	return [...names]
		.map((name): NamedCurve => ({name, points: Object.hasOwn(curves, name) ? curves[name]! : atSaves(name)}))
		.filter(({points}) => points.length > 0);
}

/** One value of each save that has it. */
export function curveAtSaves(saves: readonly Point[], name: string): CurvePoint[] {
	const points = saves.map(({place, metrics, loss, norm}): CurvePoint =>
		[place, metrics?.[name] ?? {loss, [weightNorm]: norm}[name] ?? Number.NaN]);
	return points.filter(([, value]) => Number.isFinite(value));
}

/** The norm of the weights moves only in its last digits. */
export const digitsFor = (name: string): number => name === weightNorm ? 5 : 4;

export const tickLooks = {
	rotated: {glyph: '○', style: styles.good},
	save: {glyph: '●', style: styles.good},
	trouble: {glyph: '▲', style: styles.caution},
	damaged: {glyph: '✖', style: styles.bad},
};

export function ticksOfRun(run: Pick<RunSnapshot, 'points' | 'rows' | 'pinRows' | 'troubles'>): Tick[] {
	const present = new Set([...run.rows, ...run.pinRows].map(({save}) => positionOf(save)));
	const saved = run.points.map(({place}) => place);
	const damaged = run.rows.flatMap(({save, status}) => isDamaged(status) ? positionOf(save) ?? [] : []);
	return [
		...saved.filter(step => !present.has(step)).map(step => ({step, ...tickLooks.rotated})),
		...saved.filter(step => present.has(step)).map(step => ({step, ...tickLooks.save})),
		...run.troubles.map(({step}) => ({step, ...tickLooks.trouble})),
		...damaged.map(step => ({step, ...tickLooks.damaged})),
	];
}
