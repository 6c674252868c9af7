import {Text} from 'ink';
import type {ReactNode} from 'react';
import stringWidth from 'string-width';
import {printable} from '../../core/text.js';
import {type InputLine, lineText} from '../input/line-editing.js';
import {truncate} from '../layout/text.js';

type Props = {line: InputLine; width: number; isFocused: boolean; placeholder?: string};

/** One line of text, scrolled so that its cursor is in view. */
export function TextInput({line, width, isFocused, placeholder = ''}: Props): ReactNode {
	const hint = lineText(line) === '' && <Text dimColor>{placeholder}</Text>;
	if (!isFocused) {
		return <Text wrap='truncate-start'>{printable(lineText(line))}{hint}</Text>;
	}

	const [underCursor = ' ', ...rest] = line.after;
	const tail = printable(rest.join(''));
	const tailWidth = Math.min(stringWidth(tail), Math.floor(width / 3));
	const head = truncate(printable(line.before), width - 1 - tailWidth, 'start');
	return <Text wrap='truncate'>{head}<Text inverse>{printable(underCursor)}</Text>{tail}{hint}</Text>;
}
