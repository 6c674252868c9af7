import {Box, Text} from 'ink';
import type {ReactNode} from 'react';
import {useLayout} from '../hooks/layout.js';
import type {Binding} from '../input/keymap.js';

type Props = {
	names: readonly string[];
	selected: string;
	/** Text at the right, as far as there is room. */
	note?: ReactNode;
};

export function Tabs({names, selected, note}: Props): ReactNode {
	const {hasBorders, contentWidth} = useLayout();
	return (
		<Box height={1} flexShrink={0} marginBottom={hasBorders ? 1 : 0} justifyContent='space-between' columnGap={2}>
			<Box flexShrink={0}>
				{names.map(name => (
					<Text key={name} inverse={name === selected}>{name === selected ? '▸' : ' '}{name} </Text>
				))}
			</Box>
			{contentWidth >= 60 && <Text wrap='truncate'>{note}</Text>}
		</Box>
	);
}

/** The keys that go from tab to tab. */
export function tabKeys(names: readonly string[], turn: (step: number) => unknown): Binding {
	return {
		keys: ['left', 'right', 'tab', 'shift+tab', 'h', 'l'],
		help: `turn the page: ${names.join(', ').toLowerCase()}`,
		hint: 'page',
		run(key) {
			turn(['left', 'shift+tab', 'h'].includes(key) ? -1 : 1);
		},
	};
}
