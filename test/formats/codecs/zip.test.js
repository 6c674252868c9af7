import fs from 'node:fs';
import path from 'node:path';
import {crc32} from 'node:zlib';
import test from 'ava';
import {saveArchive} from '../../helpers/engine.js';
import {fixture} from '../../helpers/scratch.js';
import {makeTree} from '../../helpers/tree.js';
import {tensorValue} from '#source/formats/codecs/torch/write.js';
import {readZip} from '#source/formats/codecs/zip/read.js';
import {zipSegments} from '#source/formats/codecs/zip/write.js';
import {createByteSource, withByteSource} from '#source/storage/byte-source.js';
import {copyOf, segmentBytes} from '#source/engine/plan.js';
import {openCheckpoint} from '#source/saves/open.js';

test('a written archive has aligned entries, and the CRCs of their data', async t => {
	const {weights} = openCheckpoint(fixture('dcp-2d').source);
	const stateDict = new Map(weights.map(tensor => [tensor.name, tensorValue(copyOf(tensor))]));
	const file = await saveArchive(path.join(makeTree(t), 'out.pt'), stateDict);
	const bytes = fs.readFileSync(file);
	const entries = withByteSource({path: file, size: bytes.length}, readZip);
	t.is(entries.filter(({name}) => name.startsWith('archive/data/')).length, weights.length);
	for (const {offset, length, crc} of entries) {
		t.is(offset % 64, 0);
		t.is(crc, crc32(bytes.subarray(offset, offset + length)));
		t.is(bytes.readUInt32LE(offset + length + 4), crc);
	}
});

test('entries larger than 4 GiB, and those after them, are found again', t => {
	const lengths = [10, (2 ** 32) + 5, 7];
	const bytes = length => copyOf({name: 'bytes', dtype: 'U8', shape: [length]});
	const segments = zipSegments(lengths.map((length, index) => ({name: `a/${index}`, content: bytes(length)})));
	let size = 0;
	const placed = segments.map(segment => {
		size += segmentBytes(segment);
		return {...segment, at: size - segmentBytes(segment)};
	});

	// Only the headers exist; the data reads as zeros.
	const source = createByteSource('large.pt', size, (target, offset) => {
		target.fill(0);
		const overlaps = ({data, at}) => data && at < offset + target.length && at + data.length > offset;
		for (const {data, at} of placed.filter(segment => overlaps(segment))) {
			data.copy(target, Math.max(0, at - offset), Math.max(0, offset - at));
		}
	});
	const expected = placed.filter(({kind}) => kind === 'copy').map(({at}, index) => [at, lengths[index]]);
	t.deepEqual(readZip(source).map(({offset, length}) => [offset, length]), expected);
});
