import {createHash} from 'node:crypto';

/**
A hash of plain data. A plan holds the versions of the files that it reads, so its hash changes with any input.
Hashing `v8.serialize` would not do, since it may give different bytes for equal values.
*/
export function fingerprint(root: unknown): string {
	const hash = createHash('sha256');
	const shared = new Map<unknown, number>();

	const add = (value: unknown): void => {
		if (typeof value !== 'object' || value === null) {
			hash.update(`${JSON.stringify(value)},`);
		} else if (shared.has(value)) {
			hash.update(`@${shared.get(value)},`);
		} else if (ArrayBuffer.isView(value)) {
			hash.update(`${value.byteLength}:`);
			hash.update(new Uint8Array(value.buffer, value.byteOffset, value.byteLength));
		} else {
			// Thousands of segments may refer to one tensor or view, and thousands of tensors to one file table.
			if ('shape' in value || 'regions' in value) {
				shared.set(value, shared.size);
			}

			hash.update('[');
			for (const item of membersOf(value)) {
				add(item);
			}

			hash.update(']');
		}
	};

	add(root);
	return hash.digest('hex').slice(0, 16);
}

function membersOf(value: object): Iterable<unknown> {
	return Symbol.iterator in value ? value as Iterable<unknown> : Object.entries(value).flat();
}
