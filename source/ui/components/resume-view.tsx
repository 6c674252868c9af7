// How to resume from a save, as the resume screen, the wizard and a finished reshard show it.
import {Box, Text} from 'ink';
import type {ReactNode} from 'react';
import {withFlags} from '../../api/define/command-line.js';
import type {ResumeAdvice} from '../../models/resuming/advice.js';
import {describeReadiness, instructionsOf, outcomeMeanings} from '../../models/resuming/wording.js';
import type {Services} from '../context.js';
import {useLayout} from '../hooks/layout.js';
import type {Binding} from '../input/keymap.js';
import {styles} from '../theme.js';
import {SmallTable} from './small-table.js';
import {Note, Notes, Paragraph} from './text.js';

type Props = {advice: ResumeAdvice};

/** `subject` stands for the save. */
export function Readiness({advice, subject}: Props & {subject: string}): ReactNode {
	return <Note variant={advice.ready ? 'success' : 'warning'}>{describeReadiness(advice, subject)}</Note>;
}

export function Prerequisites({advice}: Props): ReactNode {
	return advice.first.map(({reason, command}, index) => (
		<Box key={index} flexDirection='column' flexShrink={0}>
			<Paragraph bullet='·'>{withFlags(reason)}</Paragraph>
			{command !== null && <Paragraph bullet='$' style={styles.accent}>{command}</Paragraph>}
		</Box>
	));
}

export function Instructions({advice}: Props): ReactNode {
	return instructionsOf(advice).map(({heading, text}) => (
		<Box key={heading} flexDirection='column' flexShrink={0}>
			<Text dimColor>{heading}</Text>
			<Paragraph bullet=' ' style={styles.accent}>{text}</Paragraph>
		</Box>
	));
}

export function Outcomes({advice: {components}}: Props): ReactNode {
	const {contentWidth} = useLayout();
	const titles = ['component', 'result', ...contentWidth >= 56 ? ['meaning'] : []];
	const rows = Object.entries(components)
		.map(([name, outcome]) => [name, outcome, outcomeMeanings[outcome]].slice(0, titles.length));
	const isUsable = Object.values(components).some(outcome => outcome !== 'unsaved');
	return isUsable && <SmallTable titles={titles} rows={rows}/>;
}

export function ResumeView({advice, subject}: Props & {subject: string}): ReactNode {
	return (
		<>
			<Readiness advice={advice} subject={subject}/>
			<Prerequisites advice={advice}/>
			<Instructions advice={advice}/>
			<Notes variant='info' messages={advice.notes.map(note => withFlags(note))}/>
			<Outcomes advice={advice}/>
		</>
	);
}

/** Copies the flags, or for a trainer that takes none the lines of Python. */
export function copyFlagsKey({store, copy}: Services, advice: ResumeAdvice | undefined): Binding {
	const [first, ...others] = advice ? instructionsOf(advice) : [];
	return {
		keys: ['ctrl+f', 'f'],
		help: 'copy the flags that resume the job; tmux needs set-clipboard on',
		hint: 'copy flags',
		disabled: first ? undefined : 'There are no flags to copy.',
		run() {
			copy(first!.text);
			const what = advice!.flags.length > 0 ? 'flags' : 'Python';
			const rest = others.length > 0 ? ' The rest is on the screen.' : '';
			store.showMessage(`Sent the ${what} to the terminal's clipboard.${rest}`);
		},
	};
}
