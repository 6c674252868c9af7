import {Text} from 'ink';
import type {ReactNode} from 'react';
import type {Search} from '../hooks/use-search.js';
import {styles} from '../theme.js';
import {TextInput} from './text-input.js';

export function SearchBox({search, width}: {search: Search; width: number}): ReactNode {
	return (
		<Text wrap='truncate'>
			<Text {...styles.accent}>/</Text>
			<TextInput line={search.line} width={width - 1} isFocused={search.isTyping}/>
		</Text>
	);
}
