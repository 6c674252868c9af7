import {getOrInsert} from '../core/collections.js';
import type {StoredFile} from '../core/file-table.js';
import {createNumberList, numberAt, pushNumber, setNumber} from '../core/number-list.js';
import {groupAt, groupCount, sortByKey} from './counting-sort.js';

/** How much a task reads, the file that it reads first, and where. */
export type Extent = {bytes: number; file?: StoredFile; offset: number};

const largeTaskBytes = 2 ** 26;

/** The extents of all tasks. They are kept as columns, since each chunk of a DCP save is a task. */
export class Extents {
	private readonly files = createNumberList();
	private readonly offsets = createNumberList();
	private readonly fileNumbers = new Map<StoredFile | undefined, number>();
	private readonly bytesOfLargeTasks = new Map<number, number>();

	add({bytes, file, offset}: Extent): void {
		if (bytes > largeTaskBytes) {
			this.bytesOfLargeTasks.set(this.files.length, bytes);
		}

		pushNumber(this.files, getOrInsert(this.fileNumbers, file, () => this.fileNumbers.size));
		pushNumber(this.offsets, offset);
	}

	/**
	The longest first, so that the workers end together; then as the data lies, so that reads are sequential.
	Call it once, after every extent has been added.
	*/
	bestOrder(allFiles: Set<StoredFile>): Iterable<number> {
		return largestFirst(this.asDataLies(allFiles), this.bytesOfLargeTasks);
	}

	private asDataLies(allFiles: Set<StoredFile>): Uint32Array {
		const {files, offsets} = this;
		// Tasks that read nothing get the place 0.
		const places = new Map<StoredFile | undefined, number>([...allFiles].map((file, index) => [file, index + 1]));
		const placeByNumber = [...this.fileNumbers.keys()].map(file => places.get(file) ?? 0);
		for (let task = 0; task < files.length; task++) {
			setNumber(files, task, placeByNumber[numberAt(files, task)]!);
		}

		const byFile = sortByKey(files, allFiles.size + 1);
		for (let group = 0; group < groupCount(byFile); group++) {
			groupAt(byFile, group).sort((a, b) => numberAt(offsets, a) - numberAt(offsets, b));
		}

		return byFile.indices;
	}
}

function * largestFirst(tasks: Uint32Array, bytesOfLargeTasks: Map<number, number>): Generator<number> {
	const large = tasks.filter(task => bytesOfLargeTasks.has(task));
	yield * large.toSorted((a, b) => bytesOfLargeTasks.get(b)! - bytesOfLargeTasks.get(a)!);
	for (const task of tasks) {
		if (!bytesOfLargeTasks.has(task)) {
			yield task;
		}
	}
}
