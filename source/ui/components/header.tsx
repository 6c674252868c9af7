import {Box, Text} from 'ink';
import type {ReactNode} from 'react';
import stringWidth from 'string-width';
import {plural, printable} from '../../core/text.js';
import type {Alert} from '../../runs/alerts.js';
import {formatAgo} from '../../runs/wording.js';
import type {RunSnapshot} from '../../watch/snapshot.js';
import {useServices} from '../context.js';
import {useLayout} from '../hooks/layout.js';
import {useNow, useRunLabels, useSnapshot} from '../hooks/snapshot.js';
import {oneLine} from '../layout/text.js';
import {styles} from '../theme.js';
import {lastTwoNames} from './job-status.js';
import {Spread} from './text.js';

/** The first line: what is watched, and where to resume from. Without a run, it stands for the whole sweep. */
export function TitleBar({run}: {run: RunSnapshot | undefined}): ReactNode {
	const {options} = useServices();
	const width = useLayout().width - 2;
	const now = useNow();
	const directory = useSnapshot(snapshot => snapshot.directory);
	const runCount = useSnapshot(({runs}) => runs.length);
	const runLabel = useRunLabels().get(run?.root ?? '');

	const name = printable(lastTwoNames(run?.root ?? directory));
	const facts = (run ? factsOf(run) : [plural(runCount, 'run')]).map(fact => ` · ${fact}`).join('');
	const mode = options.readOnly ? ' · read-only' : '';
	const resumeName = run?.resume ? printable(run.resume.save.name) : '';
	const age = run?.resume && width >= 78 ? `, ${formatAgo(now - run.resume.save.changedAt)}` : '';

	// A narrow line drops the facts first, then the program's name, then the start of the run's name.
	const room = width - stringWidth(`  resume from ${resumeName}${age}${name}${mode}`);
	const left = (
		<Text>
			{room >= 'ckptop  '.length && <Text bold>ckptop  </Text>}
			{room >= 0 ? name : printable(runLabel ?? name.split('/').at(-1)!)}
			{room >= 'ckptop  '.length + facts.length && <Text dimColor>{facts}</Text>}
			<Text {...styles.caution}>{mode}</Text>
		</Text>
	);
	const right = run?.resume
		? <Text {...styles.good}>resume from <Text bold>{resumeName}</Text>{age}</Text>
		: run && run.rows.length > 0 && <Text {...styles.caution}>none verified yet</Text>;
	return <Box flexDirection='column' flexShrink={0} paddingX={1}><Spread left={left} right={right}/></Box>;
}

function factsOf({rows, trainer, worldSize, state}: RunSnapshot): string[] {
	const writer = trainer?.replace(/^the /, '') ?? rows.find(({save}) => save.metadata?.format)?.save.metadata?.format;
	const ranks = worldSize === undefined ? undefined : plural(worldSize, 'rank');
	return [writer, ranks, state === 'finished' ? state : undefined].filter(fact => fact !== undefined);
}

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
