import {Box, Text} from 'ink';
import type {ReactNode} from 'react';

type Props = {labels: readonly string[]; index: number; width: number; isFocused: boolean};

/** A few choices side by side, or only the chosen one if they do not fit. Brackets show it even without colour. */
export function Select({labels, index, width, isFocused}: Props): ReactNode {
	const chosen = <Text key={index} bold={!isFocused} inverse={isFocused}>[{labels[index]}]</Text>;
	const fullWidth = labels.reduce((sum, label) => sum + label.length + 3, -1);
	if (fullWidth > width) {
		return <Text wrap='truncate'>{chosen} <Text dimColor>{index + 1} of {labels.length}</Text></Text>;
	}

	return (
		<Box columnGap={1}>
			{labels.map((label, each) => each === index ? chosen : <Text key={each} dimColor> {label} </Text>)}
		</Box>
	);
}
