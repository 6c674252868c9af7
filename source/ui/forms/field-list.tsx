import {Box, Text} from 'ink';
import type {ReactNode} from 'react';
import {largest} from '../../core/box.js';
import {TextInput} from '../components/text-input.js';
import {type PaneLayout, useLayout} from '../hooks/layout.js';
import {clamp, oneLine} from '../layout/text.js';
import {styles} from '../theme.js';
import type {FormField} from './fields.js';

/** How many fields fit. The rest of a low pane is left to the plan. */
export const roomForFields = ({height, hasBorders}: PaneLayout): number => Math.max(1, height - (hasBorders ? 13 : 7));

/** A form's fields, and the hint of the one in focus. If they do not all fit, they scroll. */
export function FieldList({fields, focus}: {fields: FormField[]; focus: number}): ReactNode {
	const layout = useLayout();
	const {height, contentWidth} = layout;
	const room = roomForFields(layout);
	const top = clamp(focus - room + 1, 0, fields.length);
	const labelWidth = largest(fields.map(({label}) => label.length)) + 4;
	const width = contentWidth - labelWidth;

	return fields.length > 0 && (
		<Box flexDirection='column' flexShrink={0}>
			{fields.slice(top, top + room).map(field => {
				const isFocused = field === fields[focus];
				return (
					<Box key={field.label} height={1}>
						<Box width={labelWidth} flexShrink={0}>
							<Text {...(isFocused && styles.heading)}>{isFocused ? '▸' : ' '} {field.label}</Text>
						</Box>
						{field.type === 'text'
							? <TextInput {...field} width={width} isFocused={isFocused}/>
							: <Select labels={field.labels} index={field.index} width={width} isFocused={isFocused}/>}
					</Box>
				);
			})}
			{height >= 15 && (
				<Box height={1} paddingLeft={2} marginBottom={height >= 28 ? 1 : 0}>
					<Text dimColor wrap='truncate'>{oneLine(fields[focus]!.hint ?? '')}</Text>
				</Box>
			)}
		</Box>
	);
}

type Props = {labels: readonly string[]; index: number; width: number; isFocused: boolean};

/** A few choices side by side, or only the chosen one if they do not fit. Brackets show it even without colour. */
function Select({labels, index, width, isFocused}: Props): ReactNode {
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
