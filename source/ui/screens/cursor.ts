import {clamp} from '../draw/text.js';
import {type Binding, movement} from '../keymap.js';

/** A cursor in a list that changes under it. It holds to its item, and if that goes, to its place. */
export class Cursor<Item> {
	private readonly itemsNow: () => Item[];
	private readonly identify: (item: Item) => unknown;
	private identity: unknown;
	private index = 0;
	private top = 0;
	private height = 1;

	constructor(itemsNow: () => Item[], identify: (item: Item) => unknown) {
		this.itemsNow = itemsNow;
		this.identify = identify;
	}

	get item(): Item | undefined {
		return this.settle()[this.index];
	}

	bindings(): Binding[] {
		return movement(lines => {
			this.move(lines);
		}, this.height - 1);
	}

	move(lines: number): void {
		const items = this.settle();
		this.place(items, this.index + lines);
	}

	/** The items in view. The view stays at the top for as long as the cursor allows, since that is where news arrives. */
	view(height: number): {items: Item[]; top: number; count: number} {
		const items = this.settle();
		this.height = Math.max(1, height);
		this.top = clamp(clamp(this.top, this.index - this.height + 1, this.index), 0, items.length - this.height);
		return {items: items.slice(this.top, this.top + this.height), top: this.top, count: items.length};
	}

	private settle(): Item[] {
		const items = this.itemsNow();
		const found = items.findIndex(item => this.identify(item) === this.identity);
		this.place(items, found === -1 ? this.index : found);
		return items;
	}

	private place(items: Item[], index: number): void {
		this.index = clamp(index, 0, items.length - 1);
		this.identity = items.length > 0 ? this.identify(items[this.index]!) : this.identity;
	}
}
