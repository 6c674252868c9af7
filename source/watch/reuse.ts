// These keep the identity of whatever has not changed between two snapshots.

/** `previous` if it has the same properties or elements as `next`, and otherwise `next`. */
export function reuse<Value extends Record<string, unknown> | readonly unknown[] | undefined>(
	previous: Value | undefined,
	next: Value,
): Value {
	return previous && next && isShallowEqual(previous, next) ? previous : next;
}

/** Reuses each element that has an equal one under the same key in `previous`, and the array itself if all do. */
export function reuseEach<Item extends Record<string, unknown>>(
	previous: readonly Item[] | undefined,
	next: readonly Item[],
	keyOf: (item: Item) => string,
): readonly Item[] {
	if (previous?.length === next.length && next.every((item, index) => isShallowEqual(previous[index]!, item))) {
		return previous;
	}

	const byKey = new Map(previous?.map(item => [keyOf(item), item]));
	return next.map(item => reuse(byKey.get(keyOf(item)), item));
}

function isShallowEqual(a: Record<string, unknown> | readonly unknown[], b: typeof a): boolean {
	if (a === b) {
		return true;
	}

	if (Array.isArray(a) && Array.isArray(b)) {
		return a.length === b.length && a.every((element, index) => Object.is(element, b[index]));
	}

	const keys = Object.keys(a);
	const isSameAt = (key: string): boolean => Object.is(Reflect.get(a, key), Reflect.get(b, key));
	return keys.length === Object.keys(b).length && keys.every(key => isSameAt(key));
}
