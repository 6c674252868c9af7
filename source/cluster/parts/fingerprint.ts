import {createHash} from 'node:crypto';

/** A hash of plain data. A plan holds its files' stamps, so its hash changes with any input. The bytes of `v8.serialize` may differ for equal values. */
export function fingerprint(root: unknown): string {
	const hash = createHash('sha256');
	const shared = new Map<unknown, number>();

	const add = (value: unknown): void => {
		if (typeof value !== 'object' || value === null) {
			hash.update(`${JSON.stringify(value)},`);
		} else if (shared.has(value)) {
			hash.update(`@${shared.get(value)},`);
		} else if (ArrayBuffer.isView(value)) {
			hash.update(`${value.byteLength}:`).update(new Uint8Array(value.buffer, value.byteOffset, value.byteLength));
		} else {
			// Thousands of segments may refer to one tensor, and thousands of tensors to one store.
			if ('pieces' in value || 'regions' in value) {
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

const membersOf = (value: object): Iterable<unknown> => Symbol.iterator in value ? value as Iterable<unknown> : Object.entries(value).flat();
