// Turns the reads that a thread expects into few requests of a good size, in the order in which they will be needed.
import type {ExpectedRead} from '../storage.js';

export type ByteRange = {path: string; offset: number; length: number};

/** What was cut from a longer read is not `isWhole`, and must not be joined again. */
type Timed = ByteRange & {neededAt: number; isWhole: boolean};

export const longestRequest = 2 * (2 ** 20);
export const shortestRequest = 64 * 1024;
// Fetching a gap this wide costs less than another request. A wider one may be optimizer state, which is not wanted.
const widestGap = 32 * 1024;

/** `cacheBytes` bounds the requests, so that each range that is read side by side with others has room for a few. */
export function planRequests(reads: ExpectedRead[], cacheBytes: number): ByteRange[] {
	const sideBySide = new Map<number, number>();
	for (const {from} of reads) {
		sideBySide.set(from, (sideBySide.get(from) ?? 0) + 1);
	}

	const longest = Math.min(longestRequest, Math.floor(cacheBytes / 8));
	const cut = reads.flatMap(read => {
		const share = Math.floor(cacheBytes / 4 / sideBySide.get(read.from)!);
		return cutUp(read, Math.max(shortestRequest, Math.min(longest, share)));
	});
	return joinNeighbours(cut, longest).toSorted((a, b) => a.neededAt - b.neededAt);
}

function cutUp({path, offset, length, from, until}: ExpectedRead, most: number): Timed[] {
	return Array.from({length: Math.ceil(length / most)}, (_, index) => ({
		path,
		offset: offset + (index * most),
		length: Math.min(most, length - (index * most)),
		neededAt: from + ((until - from) * index * most / length),
		isWhole: length <= most,
	}));
}

function joinNeighbours(ranges: Timed[], longest: number): Timed[] {
	const joined: Timed[] = [];
	for (const range of ranges.toSorted(byPlace)) {
		const last = joined.at(-1);
		const end = range.offset + range.length;
		const isNear = last?.path === range.path && range.offset - (last.offset + last.length) <= widestGap;
		if (isNear && end - last.offset <= longest && last.isWhole && range.isWhole) {
			last.length = Math.max(last.length, end - last.offset);
			last.neededAt = Math.min(last.neededAt, range.neededAt);
		} else {
			joined.push(range);
		}
	}

	return joined;
}

function byPlace(a: ByteRange, b: ByteRange): number {
	if (a.path === b.path) {
		return a.offset - b.offset;
	}

	return a.path < b.path ? -1 : 1;
}
