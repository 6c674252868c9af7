import {Box, Transform} from 'ink';
import type {ReactElement} from 'react';

/**
The lines of the screen that have changed, one below the other. The painter puts each in its place.

Ink remembers the size of every text that it has measured, for good. Over weeks that would add up, so it is given blank lines to measure.
*/
export function App({lines}: {readonly lines: string[]}): ReactElement {
	return (
		<Box width={1} height={lines.length}>
			<Transform transform={(_blank, index) => lines[index] ?? ''}>{lines.map(() => ' ').join('\n')}</Transform>
		</Box>
	);
}
