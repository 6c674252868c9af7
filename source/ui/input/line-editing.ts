import {type KeyName, type TextEvent, isCharacter} from './parse.js';

/** A line of text, in two parts: before the cursor, and from the cursor on. */
export type InputLine = {readonly before: string; readonly after: string};

/** The text field that has the focus. It sees input before the keymap does, and returns whether it took it. */
export type Editor = (event: TextEvent) => boolean;

export const lineOf = (text: string): InputLine => ({before: text, after: ''});
export const lineText = ({before, after}: InputLine): string => before + after;

const lastCharacter = /.?$/su;
const firstCharacter = /^.?/su;
// A word ends at a slash too, so that Ctrl-W removes one part of a path.
const lastWord = /[^\s/]*[\s/]*$/;

const toStart = (line: InputLine): InputLine => ({before: '', after: lineText(line)});
const toEnd = (line: InputLine): InputLine => lineOf(lineText(line));

// As in a shell.
const editingKeys: Record<KeyName, (line: InputLine) => InputLine> = {
	left({before, after}) {
		const [passed] = lastCharacter.exec(before)!;
		return {before: before.replace(lastCharacter, ''), after: passed + after};
	},
	right({before, after}) {
		const [passed] = firstCharacter.exec(after)!;
		return {before: before + passed, after: after.slice(passed.length)};
	},
	home: toStart,
	'ctrl+a': toStart,
	end: toEnd,
	'ctrl+e': toEnd,
	backspace: ({before, after}) => ({before: before.replace(lastCharacter, ''), after}),
	delete: ({before, after}) => ({before, after: after.replace(firstCharacter, '')}),
	'ctrl+u': ({after}) => ({before: '', after}),
	'ctrl+k': ({before}) => ({before, after: ''}),
	'ctrl+w': ({before, after}) => ({before: before.replace(lastWord, ''), after}),
};

/** The text that an event types, if it types any. A copied line often ends in a line break, which is not meant. */
export function typedText(event: TextEvent): string | undefined {
	if (event.type === 'paste') {
		return event.text.split(/[\n\r]+/).filter(Boolean).join(' ');
	}

	return isCharacter(event.key) ? event.key : undefined;
}

/** The line after an event, or `undefined` for a key that does not edit. */
export function editLine(line: InputLine, event: TextEvent): InputLine | undefined {
	const typed = typedText(event);
	if (typed !== undefined) {
		return {before: line.before + typed, after: line.after};
	}

	return event.type === 'key' ? editingKeys[event.key]?.(line) : undefined;
}
