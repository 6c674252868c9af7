import {Text} from 'ink';
import type {ReactNode} from 'react';
import {filledCells} from '../layout/plot.js';
import {type TextStyle, styles} from '../theme.js';

type Props = {fraction: number; width: number; style?: TextStyle};

/** A bar of squares, since full blocks on neighbouring lines would run together. */
export function Gauge({fraction, width, style = styles.accent}: Props): ReactNode {
	const filled = filledCells(fraction, width);
	return (
		<Text>
			<Text {...style}>{'■'.repeat(filled)}</Text>
			<Text dimColor>{'·'.repeat(Math.max(0, width - filled))}</Text>
		</Text>
	);
}
