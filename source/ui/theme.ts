import type {TextProps} from 'ink';
import type {Status} from '../runs/status.js';

/** Props to spread on a `Text`. */
export type TextStyle = Pick<TextProps, 'color' | 'dimColor' | 'bold'>;

export const styles = {
	plain: {},
	dim: {dimColor: true},
	heading: {color: 'cyan', bold: true},
	accent: {color: 'cyan'},
	contrast: {color: 'magenta'},
	good: {color: 'green'},
	caution: {color: 'yellow'},
	bad: {color: 'red'},
} satisfies Record<string, TextStyle>;

export const statusStyles: Record<Status, TextStyle> = {
	writing: styles.accent,
	stalled: styles.caution,
	husk: styles.dim,
	unchecked: styles.plain,
	queued: styles.plain,
	verifying: styles.accent,
	ok: styles.good,
	corrupt: styles.bad,
	'non-finite': styles.bad,
};

const curveColors = ['cyan', 'magenta', 'yellow', 'green', 'blue', 'red'];

/** Tells apart the curves that share a chart. */
export const curveStyle = (index: number): TextStyle => ({color: curveColors[index % curveColors.length]});

const curveLetters = 'ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz';

/** Tells them apart where colours repeat, or are off. */
export const curveLetter = (index: number): string => curveLetters[index % curveLetters.length]!;
