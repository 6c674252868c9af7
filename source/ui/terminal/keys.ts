import readline from 'node:readline';

/** A character, or a name: `up`, `enter`, `escape`, `shift+tab`, `ctrl+u`. The space bar is a character. */
export type Key = string;

const escape = '\u001B';

export const isCharacter = (key: Key): boolean => [...key].length === 1;

/** Hears keys one by one, however they are bunched. Ink's own hook runs fast typing together, and cannot tell Backspace from Delete. */
export function listenForKeys(input: NodeJS.ReadableStream, onKey: (key: Key) => void): void {
	// Node would wait half a second to see whether an escape begins a sequence.
	readline.emitKeypressEvents(input, {escapeCodeTimeout: 25} as unknown as readline.Interface);
	input.on('keypress', (_text, event: readline.Key) => {
		for (const key of keysOf(event)) {
			onKey(key);
		}
	});
}

function keysOf({sequence = '', name, ctrl, shift}: readline.Key): Key[] {
	if (name === 'escape') {
		return [...sequence].map(() => 'escape');
	}

	// No key here uses Alt, so an escape with another key on its heels is two keys.
	const isPair = sequence.startsWith(escape) && !['[', 'O'].includes(sequence[1] ?? '');
	const text = isPair ? sequence.slice(1) : sequence;
	const named = name === 'return' ? 'enter' : `${ctrl ? 'ctrl+' : ''}${shift && name === 'tab' ? 'shift+' : ''}${name}`;
	return [...(isPair ? ['escape'] : []), /^\P{Cc}$/u.test(text) ? text : named];
}
