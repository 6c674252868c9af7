import {movementKeys} from '../keymap.js';
import {clamp} from '../layout/size.js';
import {describeWindow} from './use-list.js';
import {type BoxRef, useMeasuredHeight} from './use-measured-height.js';
import {useScreenState} from './use-screen.js';

export type Scroll = {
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
