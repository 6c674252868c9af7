// The long runs. `npm run fuzz` runs the fault tests with every case of their sweeps, and then fuzzes for five minutes.
// `npm run fuzz -- SECONDS [FIRST_SEED]` only fuzzes. With 0 seconds it runs that one seed.
import {spawnSync} from 'node:child_process';
import process from 'node:process';
import {createFuzzer, fuzzPickle} from './helpers/fuzzer.js';

function sweepsPass() {
	const options = {stdio: 'inherit', env: {...process.env, CKPTOP_EXHAUSTIVE: '1'}};
	return spawnSync('npx', ['ava', '--timeout=30m', 'test/faults/*.test.js'], options).status === 0;
}

const haveSweepsFailed = process.argv.length === 2 && !sweepsPass();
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
process.exitCode = failures > 0 || haveSweepsFailed ? 1 : 0;
