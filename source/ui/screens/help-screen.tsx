import {Box, Text} from 'ink';
import type {ReactNode} from 'react';
import stringWidth from 'string-width';
import {largest} from '../../core/box.js';
import type {Status} from '../../runs/status.js';
import {glyphs, statusWord} from '../../runs/wording.js';
import {TextPage} from '../components/page.js';
import {useLayout} from '../hooks/layout.js';
import {type Binding, keyLabel} from '../input/keymap.js';
import {type TextStyle, statusStyles, styles} from '../theme.js';

const meanings: Record<Status, string> = {
	writing: 'the trainer is saving it',
	stalled: 'unfinished, and no longer growing',
	husk: 'the trainer has rotated its weights away',
	unchecked: 'complete, but its bytes have not been read',
	queued: 'waits to be verified',
	verifying: 'being read now',
	ok: 'every file is complete, no value is NaN, and any checksums match',
	corrupt: 'a checksum or the metadata is wrong',
	'non-finite': 'it holds a NaN',
};

type Entry = {term: string; meaning: string; style: TextStyle};

const states = (Object.keys(meanings) as Status[]).map((status): Entry =>
	({term: `${glyphs[status]} ${statusWord(status)}`, meaning: meanings[status], style: statusStyles[status]}));

const signs: Entry[] = [
	{term: '★', meaning: 'the best by the run\'s metric', style: styles.good},
	{term: '●', meaning: 'marked; on a chart\'s axis, a save', style: styles.accent},
	{term: '↑', meaning: 'the curve is far above the chart; a log scale shows it', style: styles.plain},
	{term: 'Δ NORM', meaning: 'how the L2 norm of the weights changed since the save before', style: styles.plain},
	{term: 'at risk', meaning: 'the training since the last good save, which a crash would cost', style: styles.plain},
];

/** The keys of the screen that it was opened from, the states of a checkpoint, and what the signs mean. */
export function HelpScreen({bindings}: {bindings: Binding[]}): ReactNode {
	const keys = bindings.map(({keys, help}): Entry =>
		({term: keys.map(key => keyLabel(key)).join(' '), meaning: help, style: styles.accent}));
	return (
		<TextPage title='help'>
			<Glossary entries={keys}/>
			<Box marginTop={1}><Text bold>States</Text></Box>
			<Glossary entries={states}/>
			<Box marginTop={1}><Text bold>Signs</Text></Box>
			<Glossary entries={signs}/>
		</TextPage>
	);
}

function Glossary({entries}: {entries: Entry[]}): ReactNode {
	const {contentWidth} = useLayout();
	const termWidth = Math.min(largest(entries.map(({term}) => stringWidth(term))), Math.floor(contentWidth / 3));
	return entries.map(({term, meaning, style}) => (
		<Box key={meaning} columnGap={2}>
			<Box width={termWidth} flexShrink={0}><Text {...style}>{term}</Text></Box>
			<Box flexGrow={1} flexBasis={0}><Text>{meaning}</Text></Box>
		</Box>
	));
}
