// The cost of looking at a run: listing a long one, and gathering its history.
import fs from 'node:fs';
import path from 'node:path';
import process from 'node:process';
import {backdate, writeSave} from '../helpers/saves.js';
import {mebibyte, timeWithin} from './targets.js';
import {cli, dataDirectory, input, output, shell} from './workshop.js';

const fullSize = 2048 * mebibyte;
const savesInHistory = 4;

/** The directory of that name among the inputs, filled by `write` if need be. */
export function madeOnce(name, write) {
	const directory = path.join(dataDirectory, name);
	if (!fs.existsSync(directory)) {
		fs.rmSync(`${directory}.draft`, {recursive: true, force: true});
		write(`${directory}.draft`);
		fs.renameSync(`${directory}.draft`, directory);
	}

	return directory;
}

const longRun = count => madeOnce(`long-run-${count}`, root => {
	for (let step = 1; step <= count; step++) {
		backdate(writeSave(root, step));
	}
});

/** Hard links, so that the saves take no more room than one. */
const runOfLinks = source => madeOnce(`run-of-${path.basename(source)}`, root => {
	for (let step = 1; step <= savesInHistory; step++) {
		fs.mkdirSync(path.join(root, `step_${step}`), {recursive: true});
		for (const name of fs.readdirSync(source)) {
			fs.linkSync(path.join(source, name), path.join(root, `step_${step}`, name));
		}
	}
});

// The first, untimed round leaves in the state directory what the later ones reuse.
const listOf = run => shell('"$@" > /dev/null', [process.execPath, cli, 'list', run], []);

// The output directory is emptied before each round, so with the state in it no round finds stored verdicts.
const withNoState = (words, run) => ({
	command: [process.execPath, cli, ...words, '--jobs', '2', '--json'],
	reads: [run],
	env: {XDG_STATE_HOME: output},
});

export const runRows = {
	list(size) {
		const count = Math.max(50, Math.round(2000 * size / fullSize));
		const [run, longer] = [longRun(count), longRun(10 * count)];
		return {
			title: `List ${count} saves that have been seen before, and ten times as many`,
			repeats: 3,
			contenders: {
				'ls -lR': shell('ls -lR "$1" > /dev/null', [run], []),
				ckptop: listOf(run),
				'ten times': listOf(longer),
			},
			targets: [timeWithin(4, 'ckptop', 'ls -lR'), timeWithin(12, 'ten times', 'ckptop')],
		};
	},

	history(size) {
		const run = runOfLinks(input('hf', size, 0));
		const saves = fs.readdirSync(run).map(name => path.join(run, name));
		return {
			title: `The history of ${savesInHistory} saves that have not been verified, beside verifying them`,
			contenders: {
				verify: withNoState(['verify', ...saves], run),
				ckptop: {...withNoState(['history', run], run), prints: /"findings"/},
			},
			targets: [timeWithin(1.05, 'ckptop', 'verify')],
		};
	},
};
