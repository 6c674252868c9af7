import {Box} from 'ink';
import type {PropsWithChildren, ReactNode} from 'react';
import {useScreenState} from '../context.js';
import {type BoxRef, useMeasuredHeight} from '../hooks/layout.js';
import {describeWindow} from '../hooks/list.js';
import {movementKeys} from '../input/keymap.js';
import {clamp} from '../layout/text.js';

type Scroll = {
	viewRef: BoxRef;
	contentRef: BoxRef;
	/** How many lines are scrolled out of view at the top. */
	top: number;
	/** Such as `21-40 of 300`. It is empty if everything fits. */
	position: string;
	scroll: (lines: number) => void;
	keymap: ReturnType<typeof movementKeys>;
};

/** The state of a `ScrollView`. */
export function useScroll(name = 'scroll'): Scroll {
	const [storedTop, setTop] = useScreenState(name, 0);
	const [viewRef, viewHeight] = useMeasuredHeight(0);
	const [contentRef, contentHeight] = useMeasuredHeight(0);
	const top = clamp(storedTop, 0, contentHeight - viewHeight);
	const position = describeWindow(top, viewHeight, contentHeight);

	function scroll(lines: number): void {
		setTop(clamp(top + lines, 0, contentHeight - viewHeight));
	}

	const hint = position === '' ? undefined : 'scroll';
	const keymap = movementKeys({move: scroll, pageLines: viewHeight - 1, hint});
	return {viewRef, contentRef, top, position, scroll, keymap};
}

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
