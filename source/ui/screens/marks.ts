import type {ListState} from '../hooks/list.js';
import type {Binding} from '../input/keymap.js';
import type {Store} from '../store.js';
import {styles} from '../theme.js';

type Marking<Item> = {
	list: ListState<Item>;
	items: readonly Item[];
	/** The path of the checkpoint that marking an item stands for, if it has one. */
	pathOf: (item: Item) => string | undefined;
};

/** The keys that mark many rows at once. */
export function bulkMarkKeys<Item>(store: Store, {list, items, pathOf}: Marking<Item>): Binding[] {
	const mark = (rows: readonly Item[]): void => {
		store.addMarks(rows.flatMap(row => pathOf(row) ?? []));
	};

	function markRange(): void {
		const indexOf = new Map(items.map((item, index) => [pathOf(item), index]));
		const anchor = indexOf.get([...store.getState().marks].findLast(path => indexOf.has(path)) ?? '');
		if (anchor === undefined) {
			store.showMessage('Mark one end of the range with space, then press V at the other.', styles.caution);
			return;
		}

		const cursor = items.indexOf(list.selected!);
		mark(items.slice(Math.min(anchor, cursor), Math.max(anchor, cursor) + 1));
	}

	return [
		{keys: ['V'], help: 'mark from the last mark to this row', run: markRange},
		{
			keys: ['A'],
			help: 'mark all that the filter shows',
			run() {
				mark(items);
			},
		},
	];
}
