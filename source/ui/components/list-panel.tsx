import {Box, Text} from 'ink';
import type {PropsWithChildren, ReactNode} from 'react';
import {useLayout} from '../hooks/use-layout.js';
import type {Search} from '../hooks/use-search.js';
import {styles} from '../theme.js';
import {Panel} from './panel.js';
import {SearchBox} from './search-box.js';
import {Spread} from './spread.js';

type Props = PropsWithChildren<{
	title: string;
	search: Search;
	/** A few words each on the marks, the order and the position. */
	summary: Array<string | false>;
}>;

/** The frame of a main list, two cells wider than it, with the filter and a summary at the bottom. */
export function ListPanel({title, search, summary, children}: Props): ReactNode {
	const {width, height, hasBorders} = useLayout();
	const filter = search.isActive && <SearchBox search={search} width={Math.floor(width / 3)}/>;
	const facts = summary.filter(Boolean).join(' · ');
	const footnote = facts !== '' && <Text dimColor>{facts}</Text>;

	if (hasBorders) {
		const heading = <Text {...styles.heading}>{title}</Text>;
		return <Panel title={heading} footer={filter} footnote={footnote} paddingX={0}>{children}</Panel>;
	}

	return (
		<Box flexDirection='column' flexGrow={1} flexBasis={0} paddingX={1}>
			{children}
			{(search.isActive || height >= 14) && <Spread left={filter} right={footnote}/>}
		</Box>
	);
}
