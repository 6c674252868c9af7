import {Box, Text} from 'ink';
import type {ReactNode} from 'react';
import stringWidth from 'string-width';
import {plural, printable} from '../../core/text.js';
import type {Alert} from '../../runs/alerts.js';
import type {Row} from '../../runs/rows.js';
import {isResumable} from '../../runs/save.js';
import {formatAgo, nameWithPlace} from '../../runs/wording.js';
import {dirname, isWithin, relative} from '../../storage/location.js';
import type {RunSnapshot} from '../../watch/snapshot.js';
import {useServices} from '../context.js';
import {useLayout} from '../hooks/layout.js';
import {useNow, useRunLabels, useSnapshot} from '../hooks/snapshot.js';
import {oneLine, truncate} from '../layout/text.js';
import {lastGoodOf} from '../targets.js';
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
	const resume = describeResumePoint(run, now, width);

	// A narrow line drops the facts first, then the program's name, then the start of the run's name.
	const room = width - stringWidth(`  ${resume.join('')}${name}${mode}`);
	const left = (
		<Text>
			{room >= 'ckptop  '.length && <Text bold>ckptop  </Text>}
			{room >= 0 ? name : printable(runLabel ?? name.split('/').at(-1)!)}
			{room >= 'ckptop  '.length + facts.length && <Text dimColor>{facts}</Text>}
			<Text {...styles.caution}>{mode}</Text>
		</Text>
	);
	const isSafe = run?.resume !== undefined && !doubtAbout(run.resume) && isResumable(run.resume.save) !== false;
	const resumeStyle = isSafe ? styles.good : styles.caution;
	const right = resume.length > 0 && (
		<Text {...resumeStyle}>{resume[0]}<Text bold>{resume[1]}</Text>{resume[2]}</Text>
	);
	return <Box flexDirection='column' flexShrink={0} paddingX={1}><Spread left={left} right={right}/></Box>;
}

/** With a `cause`, an earlier save is to be taken. */
type Doubt = {cause?: string; short: string; full: string};

/** What speaks against the newest good save. */
function doubtAbout({trouble, suspicion, isAbandoned}: Row): Doubt | undefined {
	if (trouble?.kind === 'diverged') {
		return {cause: 'diverged', short: ' diverged', full: ', but it diverged'};
	}

	if (suspicion !== undefined) {
		return {cause: 'anomaly', short: ' is odd', full: ', but it is odd'};
	}

	if (isAbandoned) {
		return {short: ' left behind', full: ', of an earlier attempt'};
	}

	return trouble && {short: ' in a spike', full: ', saved in a spike'};
}

/** The words before the save's name, the name, and the words after it. */
function describeResumePoint(run: RunSnapshot | undefined, now: number, width: number): string[] {
	if (!run?.resume) {
		return run?.rows.length ? ['none verified yet'] : [];
	}

	const {save: {name, changedAt}, trouble} = run.resume;
	const isNarrow = width < 58;
	const doubt = doubtAbout(run.resume);
	if (doubt) {
		const divergence = trouble?.kind === 'diverged' ? trouble : undefined;
		const lastGood = doubt.cause !== undefined && lastGoodOf(run, divergence);
		if (lastGood) {
			return [isNarrow ? 'go back to ' : `${doubt.cause}: go back to `, printable(nameWithPlace(lastGood.save))];
		}

		return isNarrow ? ['', printable(name), doubt.short] : ['resume from ', printable(name), doubt.full];
	}

	if (isResumable(run.resume.save) === false) {
		return [isNarrow ? '' : 'newest good: ', printable(name), ', weights only'];
	}

	return ['resume from ', printable(name), width < 78 ? '' : `, ${formatAgo(now - changedAt)}`];
}

function factsOf({rows, trainer, worldSize, state}: RunSnapshot): string[] {
	// `a trainer that writes…` says no more than the format's name.
	const name = trainer?.startsWith('a ') ? undefined : trainer?.replace(/^the /, '');
	const writer = name ?? rows.find(({save}) => save.metadata?.format)?.save.metadata?.format;
	const ranks = worldSize === undefined ? undefined : plural(worldSize, 'rank');
	return [writer, ranks, state === 'finished' ? state : undefined].filter(fact => fact !== undefined);
}

/** `log: tb/events.out.tfevents.1700000000.node`. The path counts from the run, if the log lies in it or near it. */
export function describeLog({root, logFiles}: RunSnapshot, width: number): string {
	const file = logFiles.at(-1);
	if (file === undefined) {
		return '';
	}

	const path = isWithin(file, dirname(root)) ? relative(root, file) : file;
	const others = logFiles.length > 1 ? ` +${logFiles.length - 1}` : '';
	// The folder tells one run's events from another's. The end of the name is only a time and a host.
	const brief = stringWidth(path) > width - 10 ? path.replace(/(?<=tfevents)\.[^/]*$/, '…') : path;
	return `log: ${truncate(printable(brief), width - 5 - others.length, 'start')}${others}`;
}

type Props = {
	alerts: readonly Alert[];
	/** The alert whose last good save `P` would pin. */
	pinnable?: Alert;
	/** Something to know that is not a fault. It takes a line that the alerts leave free. */
	note?: string;
};

/** The most urgent alerts. In a tall terminal their lines are always there, so that the list below does not jump. */
export function AlertLines({alerts, pinnable, note}: Props): ReactNode {
	const {width, height} = useLayout();
	const lineCount = height >= 30 ? 2 : 1;
	const shown = alerts.slice(0, lineCount);
	const hiddenCount = alerts.length - shown.length + Number(note !== undefined && shown.length === lineCount);
	const more = hiddenCount > 0 && <Text {...styles.bad}>+{hiddenCount}{width >= 100 && ', ! shows all'}</Text>;
	const offer = <Text><Text {...styles.accent}>P</Text> {width >= 70 ? 'pins it' : 'pin'}</Text>;

	function rightOf(alert: Alert): ReactNode {
		const ownMore = alert === shown.at(-1) && more;
		return alert === pinnable ? <Text>{offer}{ownMore && '  '}{ownMore}</Text> : ownMore;
	}

	return (
		<Box flexDirection='column' flexShrink={0} paddingX={1} minHeight={height >= 13 ? lineCount : 0}>
			{shown.map(alert => (
				<Spread
					key={alert.key}
					left={<Text bold {...styles.bad}>▲ {oneLine(alert.message)}</Text>}
					right={rightOf(alert)}
				/>
			))}
			{note !== undefined && shown.length < lineCount && (
				<Text wrap='truncate' {...styles.caution}>· {oneLine(note)}</Text>
			)}
		</Box>
	);
}
