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

/** The keys of the screen that it was opened from, and the states of a checkpoint. */
export function HelpScreen({bindings}: {bindings: Binding[]}): ReactNode {
	const keys = bindings.map(({keys, help}): Entry =>
		({term: keys.map(key => keyLabel(key)).join(' '), meaning: help, style: styles.accent}));
	return (
		<TextPage title='help'>
			<Glossary entries={keys}/>
			<Box marginTop={1}><Text bold>States</Text></Box>
			<Glossary entries={states}/>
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
