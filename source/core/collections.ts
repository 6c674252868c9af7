/** A Map or a WeakMap. */
type Lookup<Key, Item> = Pick<Map<Key, Item>, 'has' | 'get'> & {set: (key: Key, item: Item) => unknown};

/** The value at `key`, which `create` makes first if there is none. */
export function getOrInsert<Key, Item>(map: Lookup<Key, Item>, key: Key, create: () => Item): Item {
	if (!map.has(key)) {
		map.set(key, create());
	}

	return map.get(key)!;
}

/** The items that have each key, in their order. */
export function groupBy<Key, Item>(items: Iterable<Item>, keyOf: (item: Item) => Key): Map<Key, Item[]> {
	const groups = new Map<Key, Item[]>();
	for (const item of items) {
		const key = keyOf(item);
		const group = groups.get(key);
		// A list that starts empty would take room for seventeen items, and most groups have one.
		if (group) {
			group.push(item);
		} else {
			groups.set(key, [item]);
		}
	}

	return groups;
}

/** The first item that has each key. */
export function firstOfEach<Item>(items: Iterable<Item>, keyOf: (item: Item) => unknown): Item[] {
	const firsts = new Map<unknown, Item>();
	for (const item of items) {
		getOrInsert(firsts, keyOf(item), () => item);
	}

	return [...firsts.values()];
}
