import {createHash} from 'node:crypto';

const mostCharacters = 4096;

/**
Thousands of segments may refer to one view or tensor, and thousands of tensors to one file table. A tensor of a few
pieces is quicker to go through again than to remember.
*/
function isWorthSharing(value: object): boolean {
	return 'inputs' in value || 'regions' in value || ('pieces' in value && ArrayBuffer.isView(value.pieces));
}

/**
A hash of plain data. A plan holds the versions of the files that it reads, so its hash changes with any input.
Hashing `v8.serialize` would not do, since it may give different bytes for equal values.
*/
export function fingerprint(root: unknown): string {
	const hash = createHash('sha256');
	const shared = new Map<unknown, number>();
	// A call to the hash for each of a million values would hold up the workers.
	let text = '';

	const add = (value: unknown): void => {
		if (typeof value !== 'object' || value === null) {
			text += `${JSON.stringify(value)},`;
		} else if (Array.isArray(value) && value.every(item => typeof item === 'number')) {
			text += `[${value.join(',')}]`;
		} else if (shared.has(value)) {
			text += `@${shared.get(value)},`;
		} else if (ArrayBuffer.isView(value)) {
			hash.update(`${text}${value.byteLength}:`);
			hash.update(new Uint8Array(value.buffer, value.byteOffset, value.byteLength));
			text = '';
		} else {
			if (isWorthSharing(value)) {
				shared.set(value, shared.size);
			}

			const isList = Symbol.iterator in value;
			text += isList ? '[' : `{${Object.keys(value).join(',')}:`;
			for (const item of isList ? value as Iterable<unknown> : Object.values(value)) {
				add(item);
			}

			text += ']';
		}

		if (text.length > mostCharacters) {
			hash.update(text);
			text = '';
		}
	};

	add(root);
	return hash.update(text).digest('hex').slice(0, 16);
}
