import {Box, type BoxProps, Spacer, Text} from 'ink';
import type {PropsWithChildren, ReactNode} from 'react';

type Props = PropsWithChildren<Pick<BoxProps, 'height' | 'paddingX'> & {
	/** These four are set into the border: at the top left and right, and at the bottom left and right. */
	title: ReactNode;
	corner?: ReactNode;
	footer?: ReactNode;
	footnote?: ReactNode;
}>;

/** A border with labels in it. Without a height, it fills the room that is left. */
export function Panel({title, corner, footer, footnote, height, paddingX = 1, children}: Props): ReactNode {
	const size = height === undefined ? {flexGrow: 1, flexBasis: 0} : {height, flexShrink: 0};
	return (
		<Box flexDirection='column' {...size}>
			<Box
				borderDimColor
				borderStyle='round'
				flexDirection='column'
				flexGrow={1}
				flexBasis={0}
				paddingX={paddingX}
				overflowY='hidden'
			>
				{children}
			</Box>
			<Box position='absolute' width='100%' height='100%' flexDirection='column' paddingX={2}>
				<Labels left={title} right={corner}/>
				<Spacer/>
				<Labels left={footer} right={footnote}/>
			</Box>
		</Box>
	);
}

function Labels({left, right}: {left: ReactNode; right: ReactNode}): ReactNode {
	return (
		<Box height={1} columnGap={1}>
			<Box flexGrow={1} flexBasis={0}>{Boolean(left) && <Text wrap='truncate'> {left} </Text>}</Box>
			{Boolean(right) && <Text wrap='truncate'> {right} </Text>}
		</Box>
	);
}
