/** Lowest first. Items without a number come last. */
export function sortedBy<Item>(items: readonly Item[], numberOf: (item: Item) => number | undefined): Item[] {
	const keyed = items.map(item => ({item, number: numberOf(item) ?? Number.NaN}));
	const numbered = keyed.filter(({number}) => !Number.isNaN(number)).toSorted((a, b) => a.number - b.number);
	return [...numbered, ...keyed.filter(({number}) => Number.isNaN(number))].map(({item}) => item);
}
