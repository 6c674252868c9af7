import {Box, Text} from 'ink';
import type {ReactNode} from 'react';
import type {Alert} from '../../runs/alerts.js';
import {useLayout} from '../hooks/use-layout.js';
import {oneLine} from '../layout/text.js';
import {styles} from '../theme.js';
import {Spread} from './spread.js';

type Props = {
	alerts: readonly Alert[];
	/** Something to know that is not a fault. It takes a line that the alerts leave free. */
	note?: string;
};

/** The most urgent alerts. In a tall terminal their lines are always there, so that the list below does not jump. */
export function AlertLines({alerts, note}: Props): ReactNode {
	const {width, height} = useLayout();
	const lineCount = height >= 30 ? 2 : 1;
	const shown = alerts.slice(0, lineCount);
	const hiddenCount = alerts.length - shown.length + Number(note !== undefined && shown.length === lineCount);
	const more = hiddenCount > 0 && <Text {...styles.bad}>+{hiddenCount}{width >= 62 && ', ! shows all'}</Text>;

	return (
		<Box flexDirection='column' flexShrink={0} paddingX={1} minHeight={height >= 13 ? lineCount : 0}>
			{shown.map(({key, message}, index) => (
				<Spread
					key={key}
					left={<Text bold {...styles.bad}>▲ {oneLine(message)}</Text>}
					right={index === shown.length - 1 && more}
				/>
			))}
			{note !== undefined && shown.length < lineCount && (
				<Text wrap='truncate' {...styles.caution}>· {oneLine(note)}</Text>
			)}
		</Box>
	);
}
