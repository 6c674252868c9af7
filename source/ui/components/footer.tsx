import {Box, Text} from 'ink';
import type {ReactNode} from 'react';
import {type Binding, footerHints, hintGap} from '../keymap.js';
import {styles} from '../theme.js';

/** The keys that work here, as many as fit. One that cannot be used now is dim. */
export function Footer({bindings, width}: {bindings: Binding[]; width: number}): ReactNode {
	return (
		<Box height={1} columnGap={hintGap}>
			{footerHints(bindings, width).map(({label, hint, isDisabled}) => (
				<Text key={label} dimColor={isDisabled} wrap='truncate'>
					<Text {...(isDisabled ? styles.plain : styles.accent)}>{label}</Text> {hint}
				</Text>
			))}
		</Box>
	);
}
