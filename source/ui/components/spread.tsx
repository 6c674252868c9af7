import {Box, Text} from 'ink';
import type {ReactNode} from 'react';

/** One line, with text at each end. The left one gives way. */
export function Spread({left, right}: {left: ReactNode; right: ReactNode}): ReactNode {
	return (
		<Box height={1} flexShrink={0} columnGap={2}>
			<Box flexGrow={1} flexBasis={0}><Text wrap='truncate'>{left}</Text></Box>
			{Boolean(right) && <Text wrap='truncate-start'>{right}</Text>}
		</Box>
	);
}
