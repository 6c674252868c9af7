// Strided copies within the memory. All strides are in bytes.

// Copies `rows` × `columns` runs of `runBytes`, each side stepping by its own strides.
export function copyGrid(
	from: usize, fromRowStride: usize, fromStride: usize,
	to: usize, toRowStride: usize, toStride: usize,
	rows: usize, columns: usize, runBytes: usize,
): void {
	for (let row: usize = 0; row < rows; row++) {
		const source = from + row * fromRowStride;
		const target = to + row * toRowStride;
		// A constant length turns the copy of a run into one load and one store.
		if (runBytes == 1) {
			copyRuns(source, fromStride, target, toStride, columns, 1);
		} else if (runBytes == 2) {
			copyRuns(source, fromStride, target, toStride, columns, 2);
		} else if (runBytes == 4) {
			copyRuns(source, fromStride, target, toStride, columns, 4);
		} else {
			copyRuns(source, fromStride, target, toStride, columns, runBytes);
		}
	}
}

@inline
function copyRuns(from: usize, fromStride: usize, to: usize, toStride: usize, count: usize, runBytes: usize): void {
	for (let run: usize = 0; run < count; run++) {
		const source = from + run * fromStride;
		const target = to + run * toStride;
		if (runBytes == 1) {
			store<u8>(target, load<u8>(source));
		} else if (runBytes == 2) {
			store<u16>(target, load<u16>(source));
		} else if (runBytes == 4) {
			store<u32>(target, load<u32>(source));
		} else {
			memory.copy(target, source, runBytes);
		}
	}
}
