import {getOrInsert} from '../core/collections.js';
import type {StoredFile} from '../core/file-table.js';
import {createNumberList, numberAt, pushNumber} from '../core/number-list.js';

/** How much a task reads, the file that it reads first, and where. */
export type Extent = {bytes: number; file?: StoredFile; offset: number};

const largeTaskBytes = 2 ** 26;

/** The extents of all tasks. They are kept as columns, since each chunk of a DCP save is a task. */
export class Extents {
	/** The size of a large task, and 0 for the others. */
	private readonly urgencies = createNumberList();
	private readonly files = createNumberList();
	private readonly offsets = createNumberList();
	private readonly fileNumbers = new Map<StoredFile | undefined, number>();

	add({bytes, file, offset}: Extent): void {
		pushNumber(this.urgencies, bytes > largeTaskBytes ? bytes : 0);
		pushNumber(this.files, getOrInsert(this.fileNumbers, file, () => this.fileNumbers.size));
		pushNumber(this.offsets, offset);
	}

	/** The longest first, so that the workers end together; then as the data lies, so that reads are sequential. */
	bestOrder(allFiles: Set<StoredFile>): Uint32Array {
		const {urgencies, files, offsets} = this;
		const places = new Map<StoredFile | undefined, number>([...allFiles].map((file, index) => [file, index]));
		const placeByNumber = [...this.fileNumbers.keys()].map(file => places.get(file) ?? -1);
		const placeOf = (task: number): number => placeByNumber[numberAt(files, task)]!;
		return new Uint32Array(files.length).map((_, task) => task).toSorted((a, b) =>
			(numberAt(urgencies, b) - numberAt(urgencies, a))
			|| (placeOf(a) - placeOf(b))
			|| (numberAt(offsets, a) - numberAt(offsets, b)));
	}
}
