import {execFileSync, spawnSync} from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import {
	env, output, python, scratch, script,
} from './workshop.js';

const reference = path.join(scratch, 'reference');

/**
Runs the contenders in turn, so that a noisy minute is shared among them, and backwards in every other round, so that
none always follows the same one. The first round is not timed: it warms up, and its outputs are checked.

@returns By contender, the median times and the highest peaks.
*/
export function race(contenders, rounds) {
	const entrants = Object.entries(contenders).filter(([, contender]) => !contender.skipped);
	const samples = Object.fromEntries(entrants.map(([name]) => [name, []]));
	fs.rmSync(scratch, {recursive: true, force: true});
	fs.mkdirSync(scratch, {recursive: true});

	try {
		for (const [name, contender] of entrants) {
			check(name, contender, measure(name, contender));
		}

		fs.rmSync(reference, {recursive: true, force: true});
		for (let round = 0; round < rounds; round++) {
			for (const [name, contender] of inOrderOfRound(entrants, round)) {
				samples[name].push(measure(name, contender));
			}
		}
	} finally {
		fs.rmSync(scratch, {recursive: true, force: true});
	}

	return Object.fromEntries(Object.entries(samples).map(([name, taken]) => [name, summarise(taken)]));
}

export const inOrderOfRound = (entrants, round) => round % 2 === 0 ? entrants.toReversed() : entrants;

function measure(name, {command, reads, cold, writes, openFiles, env: overrides, state = 'state'}) {
	fs.rmSync(output, {recursive: true, force: true});
	const request = JSON.stringify({
		command, reads, cold, writes, open_files: openFiles,
	});
	const options = {env: {...env, XDG_STATE_HOME: path.join(scratch, state), ...overrides}};
	const sample = JSON.parse(execFileSync(python, ['-S', script('measure.py'), request], options));
	if (sample.status !== 0) {
		throw new Error(`${name} exited with ${sample.status}:\n${sample.output}`);
	}

	return sample;
}

function check(name, {prints, expect, close, isReference}, sample) {
	if (prints && !prints.test(sample.output)) {
		throw new Error(`${name} did not print ${prints}:\n${sample.output}`);
	}

	if (isReference) {
		fs.renameSync(output, reference);
	}

	if (expect) {
		const arguments_ = [output, expect === 'reference' ? reference : expect, ...(close ? ['--close'] : [])];
		const {status, stderr} = spawnSync(python, [script('agree.py'), ...arguments_], {env, encoding: 'utf8'});
		if (status !== 0) {
			throw new Error(`The output of ${name} is wrong: ${stderr}`);
		}
	}
}

function summarise(samples) {
	const all = key => samples.map(sample => sample[key]);
	return {
		seconds: median(all('seconds')),
		fastest: Math.min(...all('seconds')),
		slowest: Math.max(...all('seconds')),
		cpu: median(all('cpu')),
		imports: samples[0].imports === null ? undefined : median(all('imports')),
		rss: Math.max(...all('rss')),
		dirty: Math.max(...all('dirty')),
	};
}

export function median(values) {
	const sorted = values.toSorted((left, right) => left - right);
	const middle = (sorted.length - 1) / 2;
	return (sorted[Math.floor(middle)] + sorted[Math.ceil(middle)]) / 2;
}
