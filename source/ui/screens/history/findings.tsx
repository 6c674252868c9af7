import {Box, Text} from 'ink';
import type {ReactNode} from 'react';
import {grouped, plural, printable} from '../../../core/text.js';
import type {Finding, History} from '../../../runs/history/result.js';
import {type PageFrame, TextPage} from '../../components/page.js';
import {Note, Paragraph} from '../../components/text.js';
import {useLayout} from '../../hooks/layout.js';
import {styles} from '../../theme.js';

// When a run diverges, every tensor shows it. The first ones say how it began.
const mostTensorsShown = 8;
const mostFindingsShown = 100;

/** The last good save and how to resume from it, then what went wrong, earliest first. */
export function FindingsTab({frame, history}: {frame: PageFrame; history: History}): ReactNode {
	const {findings, saves, unread, last_good: lastGood, resume} = history;

	return (
		<TextPage {...frame}>
			{findings.length === 0 && unread > 0 && (
				<Note variant='info'>{`Nothing so far. ${plural(unread, 'save')} still to read.`}</Note>
			)}
			{findings.length === 0 && unread === 0 && (
				<Note variant='success'>{`Nothing looks wrong in ${plural(saves.length, 'save')}.`}</Note>
			)}
			{findings.length > 0 && unread > 0 && (
				<Note variant='info'>{`${plural(unread, 'save')} still to read, to find the last good one.`}</Note>
			)}
			{findings.length > 0 && unread === 0 && (
				<Box flexDirection='column' marginBottom={1}>
					{lastGood
						? <Note variant='success'>{`The last save before the trouble is ${lastGood.name}.`}</Note>
						: <Note variant='error'>No save is known from before the trouble.</Note>}
					{resume !== null && <Paragraph bullet=' '>{resume}</Paragraph>}
				</Box>
			)}
			<FindingList findings={findings} most={mostFindingsShown}/>
		</TextPage>
	);
}

export function FindingList({findings, most}: {findings: Finding[]; most: number}): ReactNode {
	return (
		<>
			{findings.slice(0, most).map((finding, index) => <FindingNote key={index} finding={finding}/>)}
			{findings.length > most && (
				<Text dimColor>  and {grouped(findings.length - most)} more, which ckptop history --json lists</Text>
			)}
		</>
	);
}

/** One event, with the tensors that show it below it. The message names a lone tensor itself. */
function FindingNote({finding: {step, kind, message, tensors}}: {finding: Finding}): ReactNode {
	const listed = tensors.length > 1 ? tensors : [];
	const hiddenCount = listed.length - mostTensorsShown;
	return (
		<>
			<Note variant='warning'>{`step ${step}, ${kind}: ${message}`}</Note>
			<Box flexDirection='column' paddingLeft={2}>
				{listed.slice(0, mostTensorsShown).map((sign, index) => (
					<Paragraph key={index} bullet='·'>
						{sign.step === step ? sign.message : `from step ${sign.step}: ${sign.message}`}
					</Paragraph>
				))}
				{hiddenCount > 0 && <Text dimColor>  and {plural(hiddenCount, 'more tensor')}</Text>}
			</Box>
		</>
	);
}

// Below this width the name of the last good save would be cut short beside the tabs.
const widthForName = 90;

/** The findings in a few words. */
export function FindingsSummary({history: {findings, unread, last_good: lastGood}}: {history: History}): ReactNode {
	const {contentWidth} = useLayout();
	if (findings.length === 0) {
		return unread > 0
			? <Text dimColor>{plural(unread, 'save')} to read</Text>
			: <Text {...styles.good}>✔ no findings</Text>;
	}

	// While saves are still being read, a later one may yet prove good.
	const isNamed = lastGood && unread === 0 && contentWidth >= widthForName;
	const before = isNamed ? `, last good: ${printable(lastGood.name)}` : '';
	return <Text {...styles.caution}>▲ trouble from step {findings[0]!.step}{before}</Text>;
}
