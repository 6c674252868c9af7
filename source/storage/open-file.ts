import {FileError} from '../core/errors.js';
import {storageOf} from './back-ends.js';
import {attempt, changedError} from './errors.js';
import type {Handle, OpenMode} from './storage.js';

/** A file whose reads and writes are whole, and whose failures are worded for users. */
export class OpenFile {
	readonly path: string;
	private readonly handle: Handle;

	constructor(path: string, mode: OpenMode) {
		this.path = path;
		this.handle = attempt('open', path, () => storageOf(path).open(path, mode));
	}

	/** Fills `target`. Callers have checked the file's length, so an early end means that it has changed. */
	read(target: Uint8Array, position: number): void {
		for (let done = 0; done < target.length;) {
			const rest = done === 0 ? target : target.subarray(done);
			const at = position + done;
			const count = attempt('read', this.path, () => this.handle.read(rest, at));
			if (count === 0) {
				throw changedError(this.path);
			}

			done += count;
		}
	}

	write(data: Uint8Array, position: number): void {
		for (let done = 0; done < data.length;) {
			const rest = done === 0 ? data : data.subarray(done);
			const at = position + done;
			const count = attempt('write', this.path, () => this.handle.write(rest, at));
			if (count === 0) {
				const message = `Cannot write ${this.path}: the filesystem accepts no more bytes.`;
				throw new FileError('EIO', message, {path: this.path});
			}

			done += count;
		}
	}

	close(): void {
		attempt('close', this.path, this.handle.close);
	}
}

/** The file is open only during `use`. */
export function withOpenFile<Result>(path: string, mode: OpenMode, use: (file: OpenFile) => Result): Result {
	const file = new OpenFile(path, mode);
	try {
		return use(file);
	} finally {
		file.close();
	}
}
