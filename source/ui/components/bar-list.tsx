import {Box, Text} from 'ink';
import type {ReactNode} from 'react';
import stringWidth from 'string-width';
import {largest} from '../../core/box.js';
import {printable} from '../../core/text.js';
import {useLayout} from '../hooks/use-layout.js';
import {clamp} from '../layout/size.js';
import {Gauge} from './gauge.js';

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
