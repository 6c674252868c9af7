import {printable} from '../../text/format.js';
import {dim, inverse} from '../draw/style.js';
import {clip, widthOf} from '../draw/text.js';
import {type Key, isCharacter} from '../terminal/keys.js';
import {completePath} from './complete-path.js';
import type {Field} from './field.js';

export type TextFieldOptions = {
	label: string;
	hint?: string;
	/** Its value until the user edits it. It may follow other fields. */
	suggest?: () => string;
	placeholder?: string;
	/** A path completes with Tab. A number is replaced by the first key typed. */
	kind?: 'path' | 'number';
	check?: (value: string) => string | undefined;
};

/** A line of text with the editing keys of a shell. */
export class TextField implements Field {
	readonly options: TextFieldOptions;
	private edited: string[] | undefined;
	/** Counted from the end, so that it stays there while a suggestion changes. */
	private after = 0;
	private candidates: string[] = [];

	constructor(options: TextFieldOptions) {
		this.options = options;
	}

	get label(): string {
		return this.options.label;
	}

	get hint(): string | undefined {
		return this.candidates.length > 1 ? this.candidates.join('  ') : this.options.hint;
	}

	get problem(): string | undefined {
		return this.options.check?.(this.value);
	}

	get value(): string {
		return this.edited?.join('') ?? this.options.suggest?.() ?? '';
	}

	set value(text: string) {
		this.edited = [...text];
		this.after = 0;
	}

	press(key: Key): boolean {
		const [before, after] = this.halves();
		this.candidates = [];
		const moves: Record<Key, number> = {
			left: after.length + 1, right: after.length - 1, home: Infinity, 'ctrl+a': Infinity, end: 0, 'ctrl+e': 0,
		};
		if (Object.hasOwn(moves, key)) {
			this.edited = this.options.kind === 'number' ? [...this.value] : this.edited;
			this.after = Math.max(0, Math.min(before.length + after.length, moves[key]!));
			return true;
		}

		const result = this.edit(key, before, after);
		if (result) {
			this.edited = result.flat();
			this.after = result[1].length;
		}

		return result !== undefined;
	}

	draw(width: number, isFocused: boolean): string {
		const placeholder = this.value === '' ? dim(this.options.placeholder ?? '') : '';
		if (!isFocused) {
			return placeholder || clip(printable(this.value), width, 'start');
		}

		const [before, [under = ' ', ...rest]] = this.halves();
		const tail = printable(rest.join(''));
		const head = clip(printable(before.join('')), width - 1 - Math.min(widthOf(tail), Math.floor(width / 3)), 'start');
		return clip(head + inverse(printable(under)) + tail + placeholder, width);
	}

	private halves(): [string[], string[]] {
		const characters = [...this.value];
		const at = Math.max(0, characters.length - this.after);
		return [characters.slice(0, at), characters.slice(at)];
	}

	private edit(key: Key, before: string[], after: string[]): [string[], string[]] | undefined {
		if (isCharacter(key)) {
			return this.options.kind === 'number' && !this.edited ? [[key], []] : [[...before, key], after];
		}

		if (key === 'tab' && this.options.kind === 'path') {
			const {text, candidates} = completePath(before.join(''));
			this.candidates = candidates;
			// With nothing to complete, Tab goes on to the next field.
			return candidates.length > 0 ? [[...text], after] : undefined;
		}

		const edits = new Map<Key, [string[], string[]]>([
			['backspace', [before.slice(0, -1), after]],
			['delete', [before, after.slice(1)]],
			['ctrl+u', [[], after]],
			['ctrl+k', [before, []]],
			['ctrl+w', [[...before.join('').replace(/[^\s/]*[\s/]*$/, '')], after]],
		]);
		return edits.get(key);
	}
}
