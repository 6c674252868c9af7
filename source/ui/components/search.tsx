import {Text} from 'ink';
import {type ReactNode, useMemo} from 'react';
import {useScreenState} from '../context.js';
import type {Binding, Keymap} from '../input/keymap.js';
import {type Editor, type InputLine, editLine, lineOf, textOf} from '../input/line-editing.js';
import {styles} from '../theme.js';
import {TextInput} from './text-input.js';

export type SearchState = {
	line: InputLine;
	query: string;
	isTyping: boolean;
	/** It is being typed, or it narrows the list. */
	isActive: boolean;
	/** For the screen, while the user types. */
	editor: Editor | undefined;
	/** Enter and Escape, while they belong to the search. */
	keymap: Keymap;
	/** The `/` key. */
	startKey: Binding;
	stopTyping: () => void;
};

const emptyLine = lineOf('');

/** The state of a filter that narrows a list as the user types. */
export function useSearch({help, hint}: {help: string; hint: string}): SearchState {
	const [line, setLine] = useScreenState('search', emptyLine);
	const [isTyping, setIsTyping] = useScreenState('isSearching', false);
	const query = textOf(line);
	const isActive = isTyping || query !== '';

	const editor: Editor = input => {
		const edited = editLine(line, input);
		if (edited) {
			setLine(edited);
		}

		return edited !== undefined;
	};

	function startTyping(): void {
		setIsTyping(true);
	}

	function stopTyping(): void {
		setIsTyping(false);
	}

	function clear(): void {
		setIsTyping(false);
		setLine(emptyLine);
	}

	return {
		line,
		query,
		isTyping,
		isActive,
		editor: isTyping ? editor : undefined,
		keymap: [
			isTyping && {keys: ['enter'], help: 'keep the filter', hint: 'keep', run: stopTyping},
			isActive && {keys: ['escape'], help: 'clear the filter', hint: 'clear', run: clear},
		],
		startKey: {keys: ['/'], help, hint, run: startTyping},
		stopTyping,
	};
}

/** The items whose text has every word of the query, in any case. */
export function useMatches<Item>(items: readonly Item[], query: string, describe: (item: Item) => string) {
	return useMemo(() => {
		const words = query.toLowerCase().split(' ').filter(Boolean);
		const matches = (text: string): boolean => words.every(word => text.includes(word));
		return words.length === 0 ? items : items.filter(item => matches(describe(item).toLowerCase()));
	}, [items, query, describe]);
}

export function SearchBox({search, width}: {search: SearchState; width: number}): ReactNode {
	return (
		<Text wrap='truncate'>
			<Text {...styles.accent}>/</Text>
			<TextInput line={search.line} width={width - 1} isFocused={search.isTyping}/>
		</Text>
	);
}
