import {Box} from 'ink';
import type {PropsWithChildren, ReactNode} from 'react';
import type {Scroll} from '../hooks/use-scroll.js';

/** Fills the room that is left, and shows the part of its children that `useScroll` has scrolled to. */
export function ScrollView({scroll, children}: PropsWithChildren<{scroll: Scroll}>): ReactNode {
	return (
		<Box ref={scroll.viewRef} flexDirection='column' flexGrow={1} flexBasis={0} overflowY='hidden'>
			<Box ref={scroll.contentRef} flexDirection='column' flexShrink={0} marginTop={-scroll.top}>
				{children}
			</Box>
		</Box>
	);
}
