import {Box} from 'ink';
import type {PropsWithChildren, ReactNode} from 'react';
import {type Controls, useKeymap} from '../hooks/use-keymap.js';
import {useLayout} from '../hooks/use-layout.js';
import {useScreen} from '../hooks/use-screen.js';
import {Footer} from './footer.js';
import {StatusLines} from './status-lines.js';

type Props = PropsWithChildren<Controls & {
	/** The screen shows the alerts itself. */
	hasAlerts?: boolean;
}>;

/** Fills the terminal, above the status lines and the footer, and takes the input. A covered screen draws nothing. */
export function Screen({children, hasAlerts = false, ...controls}: Props): ReactNode {
	const {isActive} = useScreen();
	const {width, height} = useLayout();
	const bindings = useKeymap(controls);

	return isActive && (
		<Box flexDirection='column' width={width} height={height}>
			<Box flexDirection='column' flexGrow={1} flexBasis={0} overflowY='hidden'>{children}</Box>
			<Box flexDirection='column' flexShrink={0} paddingX={1}>
				<StatusLines showsAlert={!hasAlerts}/>
				<Footer bindings={bindings} width={width - 2}/>
			</Box>
		</Box>
	);
}
