// `npm run fuzz -- [SECONDS [FIRST_SEED]]` fuzzes the readers, for five minutes by default.
// With 0 seconds it runs that one seed.
import process from 'node:process';
import {createFuzzer, fuzzPickle} from './helpers/fuzzer.js';

const [seconds = 300, firstSeed = Date.now()] = process.argv.slice(2).map(Number);
const slowMilliseconds = 5000;
const teardowns = [];
const fuzzCheckpoint = createFuzzer({teardown: remove => teardowns.push(remove)});
const counts = {};
const deadline = Date.now() + (seconds * 1000);
let failures = 0;
let seed = firstSeed;

do {
	for (const fuzz of [fuzzCheckpoint, fuzzPickle]) {
		const started = Date.now();
		try {
			// eslint-disable-next-line no-await-in-loop -- The cases share their files.
			const {reader, outcome} = await fuzz(seed);
			counts[reader] ??= {};
			counts[reader][outcome] = (counts[reader][outcome] ?? 0) + 1;
		} catch (error) {
			failures++;
			const frames = error.cause?.stack.split('\n').filter(line => line.includes('/source/')) ?? [];
			console.error([error.message, ...frames.slice(0, 2)].join('\n'));
		}

		if (Date.now() - started > slowMilliseconds) {
			console.error(`Seed ${seed} took ${Date.now() - started} ms.`);
		}
	}

	seed++;
} while (Date.now() < deadline);

for (const remove of teardowns) {
	remove();
}

console.table(counts);
console.log(`Seeds ${firstSeed} to ${seed - 1}: ${2 * (seed - firstSeed)} inputs, ${failures} failures.`);
process.exitCode = failures > 0 ? 1 : 0;
