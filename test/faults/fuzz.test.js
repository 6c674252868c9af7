import test from 'ava';
import {createFuzzer, fuzzPickle} from './helpers/fuzzer.js';
import {inTurn} from './helpers/in-process.js';

const seeds = count => Array.from({length: count}, (_, seed) => seed);

test.serial('a mutated checkpoint gives a valid result or a named error', async t => {
	const cases = await inTurn(seeds(600), createFuzzer(t));
	const reached = new Set(cases.map(({reader, outcome}) => `${reader} ${outcome}`));
	// Mutations that are all turned away at the door would prove little.
	const wanted = ['zip', 'safetensors', 'manifest', 'DCP metadata'].flatMap(reader => [`${reader} corrupt`, `${reader} written`]);
	t.deepEqual(wanted.filter(each => !reached.has(each)), []);
});

test.serial('a mutated pickle of any protocol gives a value or a named error', t => {
	t.deepEqual(new Set(seeds(5000).map(seed => fuzzPickle(seed).outcome)), new Set(['ok', 'refused']));
});
