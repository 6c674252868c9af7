import {Box, Text} from 'ink';
import type {PropsWithChildren, ReactNode} from 'react';
import stringWidth from 'string-width';
import {printable} from '../../core/text.js';
import {useScreen, useStore} from '../context.js';
import {type Controls, useKeymap} from '../hooks/input.js';
import {useLayout} from '../hooks/layout.js';
import {useSnapshot} from '../hooks/snapshot.js';
import {type Binding, footerHints, hintGap} from '../input/keymap.js';
import {oneLine} from '../layout/text.js';
import {styles} from '../theme.js';
import {Gauge} from './bars.js';
import {activeJobsOf, describeJob, describeKeptWork, lookOf, nameOfKeptWork, useJobSubject} from './job-status.js';

type Props = PropsWithChildren<Controls & {
	/** The screen shows the alerts itself. */
	hasAlerts?: boolean;
}>;

/** Fills the terminal, above the status lines and the footer, and takes the input. A covered screen draws nothing. */
export function Screen({children, hasAlerts = false, ...controls}: Props): ReactNode {
	const {isActive} = useScreen();
	const {width, height} = useLayout();
	const bindings = useKeymap(controls);

	return isActive && (
		<Box flexDirection='column' width={width} height={height}>
			<Box flexDirection='column' flexGrow={1} flexBasis={0} overflowY='hidden'>{children}</Box>
			<Box flexDirection='column' flexShrink={0} paddingX={1}>
				<StatusLines showsAlert={!hasAlerts}/>
				<Footer bindings={bindings} width={width - 2}/>
			</Box>
		</Box>
	);
}

// From this height up, a message and a job each have a line.
const roomyHeight = 16;

/** The latest message, or else the most urgent alert, and the job under way. */
function StatusLines({showsAlert}: {showsAlert: boolean}): ReactNode {
	const {height} = useLayout();
	const message = useStore(state => state.message);
	const alert = useSnapshot(({alerts}) => showsAlert ? alerts[0]?.message : undefined);
	const messageLine = message && <Text wrap='truncate' {...message.style}>{oneLine(message.text)}</Text>;
	const alertLine = alert !== undefined && <Text wrap='truncate' {...styles.bad}>▲ {oneLine(alert)}</Text>;

	if (height < roomyHeight) {
		return <Box height={1}>{messageLine ?? <JobLine/>}</Box>;
	}

	return (
		<>
			<Box height={1}>{messageLine ?? alertLine}</Box>
			<Box height={1}><JobLine/></Box>
		</>
	);
}

function JobLine(): ReactNode {
	const width = useLayout().width - 2;
	const subjectOf = useJobSubject();
	const active = activeJobsOf(useSnapshot(({jobs}) => jobs));
	const [job] = active;
	const kept = useSnapshot(({keptWork}) => keptWork?.at(-1));
	if (!job) {
		return kept && (
			<Text wrap='truncate'>
				{width < 70 ? kept.command : printable(nameOfKeptWork(kept))}
				<Text {...styles.caution}>  {describeKeptWork(kept)} (J)</Text>
			</Text>
		);
	}

	const name = width < 70 ? job.kind : `${job.kind} ${printable(subjectOf(job))}`;
	const state = oneLine(describeJob(job));
	const others = active.length > 1 && width >= 70 && <Text dimColor>  +{active.length - 1} more</Text>;
	// In a narrow line, a gauge would cut the numbers short.
	if (job.state !== 'running' || !job.throughput || width < 50) {
		return <Text wrap='truncate'>{name}  <Text {...lookOf(job).style}>{state}</Text>{others}</Text>;
	}

	const gaugeWidth = width - stringWidth(name) >= 80 ? 30 : 10;
	return (
		<Text wrap='truncate'>
			{name}  <Gauge fraction={job.throughput.fraction} width={gaugeWidth}/>  {state}{others}
		</Text>
	);
}

/** The keys that work here, as many as fit. One that cannot be used now is dim. */
function Footer({bindings, width}: {bindings: Binding[]; width: number}): ReactNode {
	return (
		<Box height={1} columnGap={hintGap}>
			{footerHints(bindings, width).map(({label, hint, isDisabled}) => (
				<Text key={label} dimColor={isDisabled} wrap='truncate'>
					<Text {...(isDisabled ? styles.plain : styles.accent)}>{label}</Text> {hint}
				</Text>
			))}
		</Box>
	);
}
