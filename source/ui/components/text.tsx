import {StatusMessage, type StatusMessageProps, ThemeProvider, defaultTheme, extendTheme} from '@inkjs/ui';
import {Box, Text} from 'ink';
import type {ReactNode} from 'react';
import {printableLines} from '../layout/text.js';
import {type TextStyle, styles} from '../theme.js';

type Variant = StatusMessageProps['variant'];

const icons: Record<Variant, string> = {success: '✔', error: '✖', warning: '▲', info: '·'};
const messageStyles: Record<Variant, TextStyle> = {
	success: styles.good, error: styles.bad, warning: styles.caution, info: styles.plain,
};

// The icons are those of the checkpoints' states, and each has an ASCII stand-in.
const theme = extendTheme(defaultTheme, {
	components: {StatusMessage: {config: ({variant}: {variant: Variant}) => ({icon: icons[variant]})}},
});

/** A message after an icon. Control characters in it are escaped. */
export function Note({variant, children}: {variant: Variant; children: string}): ReactNode {
	return (
		<ThemeProvider theme={theme}>
			<StatusMessage variant={variant}>
				<Text {...messageStyles[variant]}>{printableLines(children)}</Text>
			</StatusMessage>
		</ThemeProvider>
	);
}

/** A note for each message. */
export function Notes({variant, messages = []}: {variant: Variant; messages?: readonly string[]}): ReactNode {
	return [...new Set(messages)].map(message => <Note key={message} variant={variant}>{message}</Note>);
}

type ParagraphProps = {
	children: string;
	/** A glyph before the first line. The others are indented past it. */
	bullet?: string;
	style?: TextStyle;
};

/** Text from anywhere, wrapped, with its control characters escaped. */
export function Paragraph({children, bullet, style}: ParagraphProps): ReactNode {
	return (
		<Box flexShrink={0}>
			{bullet !== undefined && <Box width={2} flexShrink={0}><Text {...style}>{bullet}</Text></Box>}
			<Box flexGrow={1} flexBasis={0}><Text {...style}>{printableLines(children)}</Text></Box>
		</Box>
	);
}

/** One line, with text at each end. The left one is truncated if both do not fit. */
export function Spread({left, right}: {left: ReactNode; right: ReactNode}): ReactNode {
	return (
		<Box height={1} flexShrink={0} columnGap={2}>
			<Box flexGrow={1} flexBasis={0}><Text wrap='truncate'>{left}</Text></Box>
			{Boolean(right) && <Text wrap='truncate-start'>{right}</Text>}
		</Box>
	);
}
