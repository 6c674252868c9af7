import v8 from 'node:v8';
import test from 'ava';
import {addRegion, createFileTable, regionAt} from '#source/core/file-table.js';
import {createNumberList, numberAt, numbersOf, pushNumbers, setNumber} from '#source/core/number-list.js';

const sameItems = (a, b) => a.length === b.length && a.every((item, index) => item === b[index]);

// These lie on both sides of the lengths at which a list changes its form.
for (const length of [0, 32, 33, 1000, 65_536, 65_537, 140_000]) {
	test(`a list of ${length} numbers keeps them, whatever length was expected and wherever a wide one lies`, t => {
		for (const expectedLength of [0, length, length + 7, 40]) {
			for (const wideAt of [-1, 0, length - 1]) {
				const numbers = Array.from({length}, (_, index) => index === wideAt ? (2 ** 40) + 1 : index * 3);
				const list = createNumberList();
				pushNumbers(list, numbers, expectedLength);
				t.true(numbers.every((number, index) => numberAt(list, index) === number));
				t.true(sameItems(numbersOf(list), numbers));
			}
		}
	});
}

test('a number that is set later may be wider than all the others', t => {
	const numbers = Array.from({length: 70_000}, (_, index) => index);
	const list = createNumberList();
	pushNumbers(list, numbers);
	setNumber(list, 66_000, 2 ** 32);
	t.true(sameItems(numbersOf(list), numbers.with(66_000, 2 ** 32)));
});

test('regions of every kind come back as they were added, also from a saved plan', t => {
	const digests = {plain: undefined, crc32: 0xFF_FF_FF_F0, archive: undefined, sha256: 'ab'.repeat(32)};
	const regions = Array.from({length: 50}, (_, file) => Object.entries(digests).map(([kind, digest]) =>
		({file, offset: file * (2 ** 30), length: file + 1, kind, digest: kind === 'crc32' ? digest - file : digest})))
		.flat();
	const fileTable = createFileTable();
	const indices = regions.map(region => addRegion(fileTable, region));
	const saved = v8.deserialize(v8.serialize(fileTable));
	t.deepEqual(indices.map(index => regionAt(saved, index)), regions);
});
