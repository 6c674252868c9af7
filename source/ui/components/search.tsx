import {Text} from 'ink';
import {type ReactNode, useMemo} from 'react';
import {useScreenState} from '../context.js';
import type {Binding, Keymap} from '../input/keymap.js';
import {type Editor, type InputLine, editLine, lineOf, lineText} from '../input/line-editing.js';
import {type Searchable, parseQuery} from '../input/query.js';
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
	startKey: Binding;
	prompt: string;
};

type SearchOptions = Pick<Binding, 'help' | 'hint'> & {
	key?: string;
	prompt?: string;
	/** With this, Enter hands over the text and clears it, as in a jump. Without, Enter keeps it as a filter. */
	onSubmit?: (text: string) => void;
};

const emptyLine = lineOf('');

/** A line of text that a key opens at the foot of a list. */
export function useSearch({key = '/', prompt = key, help, hint, onSubmit}: SearchOptions): SearchState {
	const [line, setLine] = useScreenState(`search ${key}`, emptyLine);
	const [isTyping, setIsTyping] = useScreenState(`typing ${key}`, false);
	const query = lineText(line);
	const isActive = isTyping || query !== '';

	const editor: Editor = input => {
		const edited = editLine(line, input);
		if (edited) {
			setLine(edited);
		}

		return edited !== undefined;
	};

	function start(): void {
		setIsTyping(true);
	}

	function clear(): void {
		setIsTyping(false);
		setLine(emptyLine);
	}

	function submit(): void {
		setIsTyping(false);
		if (onSubmit) {
			setLine(emptyLine);
			onSubmit(query);
		}
	}

	return {
		line,
		query,
		isTyping,
		isActive,
		prompt,
		editor: isTyping ? editor : undefined,
		keymap: [
			isTyping && {keys: ['enter'], help: 'stop typing', hint: onSubmit ? 'go' : 'keep', run: submit},
			isActive && {keys: ['escape'], help: 'clear the filter', hint: onSubmit ? 'cancel' : 'clear', run: clear},
		],
		startKey: {keys: [key], help, hint, run: start},
	};
}

export function useMatches<Item>(items: readonly Item[], query: string, describe: (item: Item) => Searchable) {
	return useMemo(() => {
		const matches = parseQuery(query);
		return query.trim() === '' ? items : items.filter(item => matches(describe(item)));
	}, [items, query, describe]);
}

export function SearchBox({search, width}: {search: SearchState; width: number}): ReactNode {
	return (
		<Text wrap='truncate'>
			<Text {...styles.accent}>{search.prompt}</Text>
			<TextInput line={search.line} width={width - search.prompt.length} isFocused={search.isTyping}/>
		</Text>
	);
}
