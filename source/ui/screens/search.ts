import {printable} from '../../text/format.js';
import {accent} from '../draw/style.js';
import {TextField} from '../forms/text-field.js';
import type {Binding} from '../keymap.js';

/** The `/` key: narrows a list as the user types. Every word must match. */
export class Search {
	isTyping = false;
	readonly field = new TextField({label: '/'});

	get input(): TextField | undefined {
		return this.isTyping ? this.field : undefined;
	}

	get isActive(): boolean {
		return this.isTyping || this.field.value !== '';
	}

	narrow<Item>(items: Item[], textOf: (item: Item) => string): Item[] {
		const words = this.field.value.toLowerCase().split(' ').filter(Boolean);
		return words.length === 0 ? items : items.filter(item => words.every(word => textOf(item).toLowerCase().includes(word)));
	}

	/** Enter and escape, while they are the search's. */
	bindings(): Binding[] {
		const keep: Binding = {
			keys: ['enter'], help: 'keep the filter', hint: 'keep', run: () => {
				this.isTyping = false;
			},
		};
		const clear: Binding = {
			keys: ['escape'], help: 'clear the filter', hint: 'clear', run: () => {
				this.isTyping = false;
				this.field.value = '';
			},
		};
		return [...(this.isTyping ? [keep] : []), ...(this.isActive ? [clear] : [])];
	}

	opener(help: string, hint: string, onOpen?: () => void): Binding {
		return {
			keys: ['/'], help, hint, run: () => {
				this.isTyping = true;
				onOpen?.();
			},
		};
	}

	draw(width: number): string {
		return accent('/') + (this.isTyping ? this.field.draw(width - 1, true) : printable(this.field.value));
	}
}
