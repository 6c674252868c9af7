import {Box, Text} from 'ink';
import type {PropsWithChildren, ReactNode} from 'react';
import {printable} from '../../core/text.js';
import type {Controls} from '../hooks/use-keymap.js';
import {useLayout} from '../hooks/use-layout.js';
import {useScroll} from '../hooks/use-scroll.js';
import {useSnapshot} from '../hooks/use-snapshot.js';
import {styles} from '../theme.js';
import {Panel} from './panel.js';
import {Screen} from './screen.js';
import {ScrollView} from './scroll-view.js';
import {Spread} from './spread.js';
import {TitleBar} from './title-bar.js';

type Props = PropsWithChildren<Controls & {
	title: string;
	/** Shown at the right of the title. */
	corner?: string;
}>;

/** A screen with a title: in a panel where there is room, and otherwise below one line. */
export function Page({title, corner = '', children, ...controls}: Props): ReactNode {
	const {hasBorders} = useLayout();
	const heading = <Text {...styles.heading}>{printable(title)}</Text>;
	const note = corner !== '' && <Text dimColor>{corner}</Text>;

	if (hasBorders) {
		return (
			<Screen {...controls}>
				<WatchedTitleBar/>
				<Panel title={heading} corner={note}>{children}</Panel>
			</Screen>
		);
	}

	return (
		<Screen {...controls}>
			<Box flexDirection='column' flexGrow={1} paddingX={1}>
				<Spread left={heading} right={note}/>
				{children}
			</Box>
		</Screen>
	);
}

/** A page that only scrolls. */
export function TextPage({title, children}: PropsWithChildren<{title: string}>): ReactNode {
	const scroll = useScroll();
	return (
		<Page title={title} corner={scroll.position} keymap={scroll.keymap} mouse={scroll}>
			<ScrollView scroll={scroll}>{children}</ScrollView>
		</Page>
	);
}

function WatchedTitleBar(): ReactNode {
	const run = useSnapshot(({isSweep, runs}) => isSweep ? undefined : runs[0]);
	return <TitleBar run={run}/>;
}
