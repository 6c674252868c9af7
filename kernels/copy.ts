// Copies `count` runs of `length` bytes, each side stepping by its own stride.
export function copyRuns(from: usize, fromStride: usize, to: usize, toStride: usize, count: usize, length: usize): void {
	for (let run: usize = 0; run < count; run++) {
		if (length == 2) {
			store<u16>(to, load<u16>(from));
		} else if (length == 4) {
			store<u32>(to, load<u32>(from));
		} else {
			memory.copy(to, from, length);
		}

		from += fromStride;
		to += toStride;
	}
}
