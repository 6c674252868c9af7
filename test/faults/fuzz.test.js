import test from 'ava';
import {createFuzzer, fuzzPickle} from './helpers/fuzzer.js';
import {inTurn} from './helpers/in-process.js';
import {isExhaustive, range} from './helpers/sampling.js';

test.serial('a mutated checkpoint gives a valid result or a named error', async t => {
	const cases = await inTurn(range(isExhaustive ? 2000 : 300), createFuzzer(t));
	const reached = new Set(cases.map(({reader, outcome}) => `${reader} ${outcome}`));
	// Mutations that all fail the first check would prove little.
	const readers = ['zip', 'safetensors', 'manifest', 'DCP metadata'];
	const wanted = readers.flatMap(reader => [`${reader} corrupt`, `${reader} written`]);
	t.deepEqual(wanted.filter(each => !reached.has(each)), []);
});

test.serial('a mutated pickle of any protocol gives a value or a named error', t => {
	const outcomes = range(isExhaustive ? 20_000 : 1000).map(seed => fuzzPickle(seed).outcome);
	t.deepEqual([...new Set(outcomes)].toSorted(), ['ok', 'refused']);
});
