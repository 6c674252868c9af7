import {Box, Text} from 'ink';
import type {ReactNode} from 'react';
import stringWidth from 'string-width';
import {largest} from '../../core/box.js';
import {printable} from '../../core/text.js';
import {useLayout} from '../hooks/layout.js';
import {filledCells} from '../layout/plot.js';
import {clamp} from '../layout/text.js';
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

export type Bar = {label: string; fraction: number; value: string};

/** A gauge on each line, between its label and its value. */
export function BarList({bars}: {bars: Bar[]}): ReactNode {
	const {contentWidth} = useLayout();
	const widestLabel = largest(bars.map(({label}) => stringWidth(printable(label))));
	const labelWidth = Math.min(widestLabel, Math.floor(contentWidth / 2));
	const valueWidth = largest(bars.map(({value}) => value.length));
	const gaugeWidth = clamp(contentWidth - labelWidth - valueWidth - 6, 4, 48);

	return bars.map(({label, fraction, value}) => (
		<Box key={label} paddingLeft={2} columnGap={2}>
			<Box width={labelWidth}><Text wrap='truncate-start'>{printable(label)}</Text></Box>
			<Gauge fraction={fraction} width={gaugeWidth}/>
			<Box width={valueWidth} justifyContent='flex-end'><Text>{value}</Text></Box>
		</Box>
	));
}
