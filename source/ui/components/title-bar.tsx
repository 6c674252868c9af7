import {Box, Text} from 'ink';
import type {ReactNode} from 'react';
import stringWidth from 'string-width';
import {formatAgo} from '../../runs/wording.js';
import {plural, printable} from '../../core/text.js';
import type {RunSnapshot} from '../../watch/snapshot.js';
import {useLayout} from '../hooks/use-layout.js';
import {useServices} from '../hooks/use-services.js';
import {useNow, useSnapshot} from '../hooks/use-snapshot.js';
import {lastTwoNames} from '../job-text.js';
import {styles} from '../theme.js';
import {Spread} from './spread.js';

/** The first line: what is watched, and where to resume from. Without a run, it stands for the whole sweep. */
export function TitleBar({run}: {run: RunSnapshot | undefined}): ReactNode {
	const {options} = useServices();
	const width = useLayout().width - 2;
	const now = useNow();
	const directory = useSnapshot(snapshot => snapshot.directory);
	const runCount = useSnapshot(({runs}) => runs.length);

	const name = printable(lastTwoNames(run?.root ?? directory));
	const facts = (run ? factsOf(run) : [plural(runCount, 'run')]).map(fact => ` · ${fact}`).join('');
	const mode = options.readOnly ? ' · read-only' : '';
	const resumeName = run?.resume ? printable(run.resume.save.name) : '';
	const age = run?.resume && width >= 78 ? `, ${formatAgo(now - run.resume.save.changedAt)}` : '';

	// The parts on the left give way in turn: the facts, the program's name, and the start of the run's name.
	const room = width - stringWidth(`  resume from ${resumeName}${age}${name}${mode}`);
	const left = (
		<Text>
			{room >= 'ckptop  '.length && <Text bold>ckptop  </Text>}
			{room >= 0 ? name : name.split('/').at(-1)}
			{room >= 'ckptop  '.length + facts.length && <Text dimColor>{facts}</Text>}
			<Text {...styles.caution}>{mode}</Text>
		</Text>
	);
	const right = run?.resume
		? <Text {...styles.good}>resume from <Text bold>{resumeName}</Text>{age}</Text>
		: run && run.rows.length > 0 && <Text {...styles.caution}>none verified yet</Text>;
	return <Box flexDirection='column' flexShrink={0} paddingX={1}><Spread left={left} right={right}/></Box>;
}

function factsOf({rows, worldSize, state}: RunSnapshot): string[] {
	const format = rows.find(({save}) => save.metadata?.format)?.save.metadata?.format;
	const ranks = worldSize === undefined ? undefined : plural(worldSize, 'rank');
	return [format, ranks, state === 'finished' ? state : undefined].filter(fact => fact !== undefined);
}
