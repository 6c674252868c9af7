import type {DOMElement} from 'ink';
import {useEffect, useRef} from 'react';
import {useScreenState} from '../context.js';
import {type Binding, movementKeys} from '../input/keymap.js';
import type {CellPosition} from '../input/parse.js';
import {clamp} from '../layout/text.js';
import {type BoxRef, useLayout, useMeasuredHeight} from './layout.js';

/** What a screen does with the mouse. */
export type MouseTarget = {scroll: (lines: number) => void; click?: (position: CellPosition) => void};

export type ListState<Item> = Required<MouseTarget> & {
	/** For the `Box` that holds the rows. Its height decides how many are in view. */
	ref: BoxRef;
	keyOf: (item: Item) => string;
	visible: readonly Item[];
	/** The index of the first item in view. */
	top: number;
	selected: Item | undefined;
	/** The user has not moved the cursor off the first row. */
	isFollowing: boolean;
	/** Such as `21-40 of 300`. It is empty if all are in view. */
	position: string;
	move: (lines: number) => void;
	select: (key: string) => void;
	keymap: Binding[];
};

/** Without a `key`, the cursor stays on the first row, whichever item that is. */
type Cursor = {key: string | undefined; index: number; top: number};

const following: Cursor = {key: undefined, index: 0, top: 0};

type ListOptions<Item> = {
	items: readonly Item[];
	keyOf: (item: Item) => string;
	/** Tells apart several lists of one screen. */
	name?: string;
	initialKey?: string;
	/** The query that has narrowed `items`. */
	filter?: string;
};

/**
A cursor and a window in a list that changes under them.

The cursor follows the first row until the user moves it, and again after `g`. Otherwise it stays on its item. If that
item is removed, it stays at the same index. If a filter hides the item, the cursor goes to the first match, and
clearing the filter leaves it there.
*/
export function useList<Item>(options: ListOptions<Item>): ListState<Item> {
	const {items, keyOf, name = 'list', initialKey, filter = ''} = options;
	const [stored, setCursor] = useScreenState<Cursor>(name, {...following, key: initialKey});
	const [ref, measuredHeight] = useMeasuredHeight(useLayout().height);
	const height = Math.max(1, measuredHeight);

	function cursorAt(wantedIndex: number, wantedTop: number): Cursor {
		const index = clamp(wantedIndex, 0, items.length - 1);
		const top = clamp(clamp(wantedTop, index - height + 1, index), 0, items.length - height);
		return {key: items.length > 0 ? keyOf(items[index]!) : stored.key, index, top};
	}

	const isFollowing = stored.key === undefined;
	const found = isFollowing ? 0 : items.findIndex(item => keyOf(item) === stored.key);
	const cursor = cursorAt(found === -1 ? stored.index : found, stored.top);
	const {index, top} = cursor;

	const shown = useRef({filter, key: cursor.key});
	useEffect(() => {
		const before = shown.current;
		shown.current = {filter, key: cursor.key ?? before.key};
		if (filter !== before.filter && shown.current.key !== before.key) {
			setCursor(filter === '' ? {...cursor, key: before.key} : following);
		} else if (!isFollowing && (cursor.key !== stored.key || index !== stored.index)) {
			// The index must stay current as items come and go, since it is the fallback for a removed item.
			setCursor(cursor);
		}
	});

	function moveTo(next: Cursor): void {
		if (next.index !== index) {
			setCursor(next);
		}
	}

	function move(lines: number): void {
		if (lines === -Infinity) {
			setCursor(following);
		} else {
			moveTo(cursorAt(index + lines, top));
		}
	}

	const visible = items.slice(top, top + height);
	return {
		ref,
		keyOf,
		visible,
		top,
		selected: items[index],
		isFollowing,
		position: describeWindow(top, visible.length, items.length),
		move,
		select(key) {
			setCursor({key, index, top});
		},
		keymap: movementKeys({move, pageLines: height - 1}),
		scroll(lines) {
			moveTo(cursorAt(index + lines, top + lines));
		},
		click(position) {
			const row = ref.current ? rowAt(ref.current, position) : undefined;
			if (row !== undefined && row < visible.length) {
				setCursor(cursorAt(top + row, top));
			}
		},
	};
}

export function describeWindow(top: number, shown: number, total: number): string {
	return total > shown ? `${top + 1}-${top + shown} of ${total}` : '';
}

/** Which row of a `Box` a cell of the terminal is on, if it is neither above nor beside it. */
function rowAt(box: DOMElement, position: CellPosition): number | undefined {
	let {x, y} = position;
	for (let node: DOMElement | undefined = box; node; node = node.parentNode) {
		x -= node.yogaNode?.getComputedLeft() ?? 0;
		y -= node.yogaNode?.getComputedTop() ?? 0;
	}

	return x >= 0 && x < box.yogaNode!.getComputedWidth() && y >= 0 ? y : undefined;
}
