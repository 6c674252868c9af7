// A target turns a row's results, keyed by contender, into a figure and the bound that it should keep.
export const mebibyte = 2 ** 20;

export const atMost = (label, bound, figure, unit = '×') => ({
	label, bound, figure, unit, relation: '≤',
});

export const timeWithin = (bound, name, limit) =>
	atMost(`${name} / ${limit}`, bound, results => results[name].seconds / results[limit].seconds);

export const fasterThan = (bound, peer) => ({...timeWithin(bound, peer, 'ckptop'), relation: '≥'});

export const memoryWithin = (bound, name = 'ckptop') =>
	atMost(`peak RSS of ${name}`, bound, results => results[name].rss / mebibyte, 'MiB');

/** Time per unit of work may grow by a quarter, which is about the noise; a quadratic step would multiply it. */
export function linear(small, large, growth) {
	const timePerUnit = results => results[large].seconds / results[small].seconds / growth;
	return atMost(`time per unit, ${large} / ${small}`, 1.25, timePerUnit);
}
