import {Buffer} from 'node:buffer';
import {zipSegments} from '#source/formats/codecs/zip/write.js';

/**
The entries of a zip that torch wrote, or of several end to end, found without our reader. `crcAt` is where the
zip's directory holds the entry's CRC.
*/
export function zipEntries(data) {
	const entries = [];
	let base = 0;
	// eslint-disable-next-line no-control-regex -- These are a zip's signatures.
	for (const {0: signature, index} of data.toString('latin1').matchAll(/PK(?:\u0001\u0002|\u0005\u0006)/g)) {
		if (signature === 'PK\u0005\u0006') {
			base = index + 22;
			continue;
		}

		const header = base + data.readUInt32LE(index + 42);
		const start = header + 30 + data.readUInt16LE(header + 26) + data.readUInt16LE(header + 28);
		const name = data.toString('utf8', index + 46, index + 46 + data.readUInt16LE(index + 28));
		entries.push({name, start, end: start + data.readUInt32LE(index + 20), crcAt: index + 16});
	}

	return entries;
}

export function zipOf(files) {
	const segments = zipSegments(files.map(([name, data]) => ({name, content: {kind: 'bytes', data}})));
	return Buffer.concat(segments.map(({data}) => data));
}

/** A zip with one entry changed, and all of its checksums right. */
export function repack(data, change, entryName = 'data.pkl') {
	return zipOf(zipEntries(data).map(({name, start, end}) => {
		const content = data.subarray(start, end);
		return [name, name.endsWith(`/${entryName}`) ? change(content) : content];
	}));
}
