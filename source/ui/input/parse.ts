// Ink's useInput runs fast typing together, reports Backspace as Delete, and knows neither pastes nor the mouse.
/* eslint-disable no-control-regex -- Terminal input is made of control characters. */

/** A character, or a name such as `up`, `enter`, `shift+tab` or `ctrl+u`. The space bar is a character. */
export type KeyName = string;

/** A cell of the terminal, counted from 0 at the top left. */
export type CellPosition = {x: number; y: number};

export type TextEvent = {type: 'key'; key: KeyName} | {type: 'paste'; text: string};
type MouseEvent = {type: 'wheel'; direction: 1 | -1} | {type: 'click'; position: CellPosition};
export type InputEvent = TextEvent | MouseEvent;

export const isCharacter = (key: KeyName): boolean => [...key].length === 1;

const pasteStart = '\u001B[200~';
const pasteEnd = '\u001B[201~';

// A mouse report in the old X10 form, any other escape sequence, or one character.
const firstToken = /^(?:\u001B\[M.{3}|\u001B\[[\d;<?]*[@-~]|\u001BO[A-Z]|.)/su;
const unfinishedSequence = /^\u001B(?:\[M.{0,2}|\[[\d;<?]*|O)?$/su;
const mousePress = /^\u001B\[<(\d+);(\d+);(\d+)M$/;

// The Escape key sends the byte that also starts a sequence, so only a pause tells them apart.
const escapeMilliseconds = 25;
// If the end of a paste is lost, the keyboard must come back.
const pasteMilliseconds = 5000;

const controlKeys: Record<string, KeyName> = {
	'\r': 'enter', '\n': 'enter', '\t': 'tab', '\b': 'backspace', '\u007F': 'backspace', '\u001B': 'escape',
};

// By what follows `ESC [` or `ESC O`.
const sequenceKeys: Record<string, KeyName> = {
	A: 'up',
	B: 'down',
	C: 'right',
	D: 'left',
	F: 'end',
	H: 'home',
	Z: 'shift+tab',
	'1~': 'home',
	'3~': 'delete',
	'4~': 'end',
	'5~': 'pageup',
	'6~': 'pagedown',
	'7~': 'home',
	'8~': 'end',
};

/** Returns a function that takes the terminal's input in chunks, cut anywhere, and reports each event in it. */
export function createInputParser(onEvent: (event: InputEvent) => void): (chunk: string) => void {
	let pending = '';
	let timer: NodeJS.Timeout | undefined;

	const parse = (mayContinue: boolean): void => {
		while (pending !== '') {
			const isPaste = pending.startsWith(pasteStart);
			const isUnfinished = isPaste ? !pending.includes(pasteEnd) : unfinishedSequence.test(pending);
			if (isUnfinished && mayContinue) {
				timer = setTimeout(parse, isPaste ? pasteMilliseconds : escapeMilliseconds, false).unref();
				return;
			}

			const {length, event} = isPaste ? readPaste(pending) : readToken(pending);
			pending = pending.slice(length);
			if (event) {
				onEvent(event);
			}
		}
	};

	return chunk => {
		clearTimeout(timer);
		pending += chunk;
		parse(true);
	};
}

type Parsed = {length: number; event: InputEvent | undefined};

function readPaste(input: string): Parsed {
	const end = input.includes(pasteEnd) ? input.indexOf(pasteEnd) : input.length;
	return {length: end + pasteEnd.length, event: {type: 'paste', text: input.slice(pasteStart.length, end)}};
}

function readToken(input: string): Parsed {
	const [token] = firstToken.exec(input)!;
	const key = keyOf(token);
	return {length: token.length, event: key === undefined ? mouseEventOf(token) : {type: 'key', key}};
}

function keyOf(token: string): KeyName | undefined {
	if (!isCharacter(token)) {
		// With Shift or Ctrl held, an arrow is still an arrow.
		return sequenceKeys[token.slice(2).replace(/^1;\d+/, '')];
	}

	const code = token.codePointAt(0)!;
	return controlKeys[token] ?? (code < 0x20 ? `ctrl+${String.fromCodePoint(code + 0x60)}` : token);
}

function mouseEventOf(token: string): MouseEvent | undefined {
	const [button, column, row] = mousePress.exec(token)?.slice(1).map(Number) ?? [];
	if (button === 64 || button === 65) {
		return {type: 'wheel', direction: button === 64 ? -1 : 1};
	}

	return button === 0 ? {type: 'click', position: {x: column! - 1, y: row! - 1}} : undefined;
}
