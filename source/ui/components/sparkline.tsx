import {Text} from 'ink';
import type {ReactNode} from 'react';
import {sparkline} from '../layout/plot.js';
import type {TextStyle} from '../theme.js';

type Props = {values: readonly number[]; width: number; style: TextStyle};

/** A whole series on one line of at most `width` cells. */
export function Sparkline({values, width, style}: Props): ReactNode {
	return <Text {...style}>{sparkline(values, width)}</Text>;
}
