import {Buffer} from 'node:buffer';
import fs from 'node:fs';
import test from 'ava';
import {readPickle} from '#source/formats/codecs/pickle/read.js';
import {Float, Global, asDict, asList, attribute, classOf, tuple} from '#source/formats/codecs/pickle/values.js';
import {writePickle} from '#source/formats/codecs/pickle/write.js';

const read = data => readPickle(data, 'value.pkl').value;

// The value is spelt out in test/fixtures/makers/pickles.py.
function assertIsPythonsValue(t, value) {
	t.is(value.get('none'), null);
	t.deepEqual(value.get('booleans'), [true, false]);
	const integers = [0, 255, 256, 65_535, 65_536, -1, (2 ** 31) - 1, -(2 ** 31), 2 ** 31];
	t.deepEqual(value.get('integers'), [...integers, (2n ** 53n) + 1n, -(2n ** 70n)]);
	const floats = [0, -0, 1, 0.1, 1e300, 5e-324, Infinity, -Infinity];
	t.deepEqual(value.get('floats'), floats.map(number => new Float(number)));
	t.is(value.get('nan').value, Number.NaN);
	t.deepEqual(value.get('texts'), ['', 'plain', 'é ☃ 😀', 'line\nbreak \\ \'quote\'', 'x'.repeat(300)]);
	t.deepEqual(value.get('tuples'), [tuple(), tuple(1), tuple(1, 2), tuple(1, 2, 3), tuple(1, 2, 3, 4)]);
	t.deepEqual([...value.get('keys')], [[1, 'integer'], [tuple(2, 3), 'tuple'], [null, 'none']]);
	t.deepEqual([...asDict(value.get('ordered'))], [['b', 1], ['a', 2]]);
	t.deepEqual([classOf(value.get('set')), value.get('set').arguments], ['set', [[1, 2]]]);
	t.is(attribute(value.get('object'), 'name'), 'run');
	t.deepEqual(value.get('global'), new Global('collections', 'Counter'));
	t.is(value.get('shared')[0], value.get('shared')[1]);
	t.is(value.get('cycle')[0], value.get('cycle'));
}

for (const protocol of [0, 1, 2, 3, 4, 5]) {
	test(`Python's pickle of protocol ${protocol} is read, and written again without loss`, t => {
		const value = read(fs.readFileSync(new URL(`../../fixtures/pickles/protocol${protocol}.pkl`, import.meta.url)));
		assertIsPythonsValue(t, value);
		assertIsPythonsValue(t, read(writePickle(value)));
	});
}

test('a call in a pickle is kept as data', t => {
	const call = read(Buffer.from('cos\nsystem\n(Vecho hello\ntR.'));
	t.deepEqual([call.callee, call.arguments], [new Global('os', 'system'), ['echo hello']]);
});

test('a long list of numbers stays packed, and is unpacked or written again without loss', t => {
	const numbers = Array.from({length: 5000}, (_, index) => index % 7 === 0 ? new Float(index / 2) : index * index);
	const list = [...numbers, 'text', ...numbers, 2n ** 70n];
	const packed = read(writePickle(list));
	// Only the batch with the text, and the last, short one, are unpacked.
	t.is(packed.length, 9 + 1000 + 2);
	t.deepEqual(asList(packed), list);
	t.deepEqual(asList(read(writePickle(packed))), list);
});

test('plain values are written at protocol 2, which torch\'s safe loader needs', t => {
	t.is(writePickle([1, new Float(1), 'a', new Uint8Array([255])])[1], 2);
});

/** Like a file, and it notes the longest read. */
function sourceOf(data) {
	const source = {
		path: 'value.pkl',
		size: data.length,
		longestRead: 0,
		read(offset, length) {
			source.longestRead = Math.max(source.longestRead, length);
			return data.subarray(offset, offset + length);
		},
	};
	return source;
}

const windowBytes = 4 * (2 ** 20);

/** Instructions that push that many bytes and pop them again. */
function padding(bytes) {
	const instructions = Buffer.alloc(bytes, '0');
	instructions.write('B');
	instructions.writeUInt32LE(bytes - 6, 1);
	return instructions;
}

for (const protocol of [0, 2, 4]) {
	test(`a pickle of protocol ${protocol} is read from a source in windows, wherever the first one ends`, t => {
		const pickle = fs.readFileSync(new URL(`../../fixtures/pickles/protocol${protocol}.pkl`, import.meta.url));
		const data = Buffer.concat([padding(windowBytes), pickle]);
		for (let inFirst = 0; inFirst < pickle.length; inFirst += 11) {
			// A shorter padding moves the pickle forward.
			data.write('B', inFirst);
			data.writeUInt32LE(windowBytes - inFirst - 6, inFirst + 1);
			const source = sourceOf(data.subarray(inFirst));
			const {value, end} = readPickle(source, 'value.pkl');
			assertIsPythonsValue(t, value);
			t.deepEqual([end, source.longestRead], [source.size, windowBytes]);
		}
	});
}

test('a value that is longer than a window is read, and a source that is cut short is incomplete', t => {
	const data = Buffer.concat([padding(3 * windowBytes), Buffer.from('K\u0007.')]);
	t.deepEqual(readPickle(sourceOf(data), 'value.pkl'), {value: 7, end: data.length});
	for (const length of [0, windowBytes, windowBytes + 1, data.length - 1]) {
		const {problem} = t.throws(() => readPickle(sourceOf(data.subarray(0, length)), 'value.pkl'));
		t.is(problem.status, 'incomplete');
	}
});
