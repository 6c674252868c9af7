import {Box, Text} from 'ink';
import type {PropsWithChildren, ReactNode} from 'react';
import {printable} from '../../core/text.js';
import type {Controls} from '../hooks/input.js';
import {useLayout} from '../hooks/layout.js';
import {useSnapshot} from '../hooks/snapshot.js';
import type {Keymap} from '../input/keymap.js';
import {styles} from '../theme.js';
import {TitleBar} from './header.js';
import {Panel} from './panel.js';
import {Screen} from './screen.js';
import {ScrollView, useScroll} from './scroll-view.js';
import {Spread} from './text.js';

/** What the tabs of a screen share. Each tab renders its own `Page` with these props. */
export type PageFrame = {title: string; header?: ReactNode; frameKeys?: Keymap; hasAlerts?: boolean};

type Props = PropsWithChildren<Partial<Controls> & PageFrame & {
	/** Shown at the right of the title. */
	corner?: string;
}>;

/** A screen with a title: in a panel where there is room, and otherwise below one line. */
export function Page(props: Props): ReactNode {
	const {title, header, corner = '', frameKeys = [], keymap = [], children, ...controls} = props;
	const {hasBorders} = useLayout();
	const heading = <Text {...styles.heading}>{printable(title)}</Text>;
	const note = corner !== '' && <Text dimColor>{corner}</Text>;

	return (
		<Screen {...controls} keymap={[...frameKeys, ...keymap]}>
			{hasBorders && <><WatchedTitleBar/><Panel title={heading} corner={note}>{header}{children}</Panel></>}
			{!hasBorders && (
				<Box flexDirection='column' flexGrow={1} paddingX={1}>
					<Spread left={heading} right={note}/>
					{header}
					{children}
				</Box>
			)}
		</Screen>
	);
}

/** A page that only scrolls. */
export function TextPage({children, ...frame}: PropsWithChildren<PageFrame>): ReactNode {
	const scroll = useScroll();
	return (
		<Page {...frame} corner={scroll.position} keymap={scroll.keymap} mouse={scroll}>
			<ScrollView scroll={scroll}>{children}</ScrollView>
		</Page>
	);
}

function WatchedTitleBar(): ReactNode {
	const run = useSnapshot(({isSweep, runs}) => isSweep ? undefined : runs[0]);
	return <TitleBar run={run}/>;
}
