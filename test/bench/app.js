// The rows for the app. They have no contenders: each measures its own figures.
/* eslint-disable no-await-in-loop -- One measurement at a time. */
import fs from 'node:fs';
import path from 'node:path';
import {setTimeout} from 'node:timers/promises';
import {build} from 'esbuild';
import {backdate, writeSave} from '../helpers/saves.js';
import {until} from '../helpers/watcher.js';
import {Pane} from './pane.js';
import {atMost, mebibyte} from './targets.js';
import {scratch} from './workshop.js';

const longRun = 2000;
const middle = values => values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)];
const okRow = step => new RegExp(`micro_${step} .*✔ ok`);
const cursorOn = step => new RegExp(`▸ +micro_${step} `);

export const appRows = {
	'app-start': appRow('From the command to a frame that lists the newest of 2,000 checkpoints', longRun, start, [
		atMost('first frame / an empty Ink app\'s, medians of 9', 3, ({seconds, emptyApp}) => seconds / emptyApp),
	]),
	'app-landing': appRow('From the last byte of a save to its row, in a run of 2,000', longRun, landing, [
		atMost('shown, slowest of 10', 1, ({seconds}) => seconds, 's'),
	]),
	'app-keys': appRow('From a key to its frame at 160 × 50, in a run of 2,000', longRun, keys, [
		atMost('moving, median of 38', 50, ({moving}) => moving * 1000, 'ms'),
		atMost('scrolling, median of 60', 50, ({scrolling}) => scrolling * 1000, 'ms'),
		atMost('keys lost, of 500 sent at once', 0, ({lost}) => lost, 'keys'),
	]),
	'app-busy-keys': appRow('From a key to its frame, while a verification takes both cores', 50, busyKeys, [
		atMost('key answered, median of 100', 50, ({median}) => median * 1000, 'ms'),
	]),
	'app-idle': appRow('A minute with nothing landing, in a run of 2,000', longRun, idle, [
		atMost('share of a core', 1.5, ({share}) => share * 100, '%'),
		atMost('RSS', 128, ({rss}) => rss / mebibyte, 'MiB'),
	]),
	'app-growth': appRow('1,000 checkpoints land, verify and are rotated away, after the first 500', 0, growth, [
		atMost('live heap less code, after / before', 1.05, ({before, after}) => after.heap / before.heap),
		atMost('RSS after / before', 1.1, ({before, after}) => after.rss / before.rss),
		atMost('RSS after', 128, ({after}) => after.rss / mebibyte, 'MiB'),
	]),
};

export function appRow(title, saves, measure, targets) {
	return () => ({
		title,
		targets,
		isComparable: true,
		async measure(program) {
			const run = {root: path.join(scratch, 'run'), env: {XDG_STATE_HOME: path.join(scratch, 'state')}, program};
			fs.mkdirSync(run.root, {recursive: true});
			try {
				for (let step = 1; step <= saves; step++) {
					backdate(writeSave(run.root, step));
				}

				return await measure(run);
			} finally {
				fs.rmSync(scratch, {recursive: true, force: true});
			}
		},
	});
}

export async function withPane(run, options, use) {
	const pane = new Pane(run, {program: run.program, ...options});
	try {
		return await use(pane);
	} finally {
		await pane.close();
	}
}

async function start(run) {
	const program = await buildEmptyApp();
	const [times, emptyTimes] = [[], []];
	while (times.length < 9) {
		emptyTimes.push(await withPane(run, {program}, async pane => pane.drawn(/ready/)));
		times.push(await withPane(run, {}, async pane => pane.drawn(/micro_2000/)));
	}

	return {seconds: middle(times), emptyApp: middle(emptyTimes)};
}

// Bundled as ckptop is, since an Ink app that is not takes several times as long to start.
async function buildEmptyApp() {
	const outfile = path.join(scratch, 'empty-app/app.mjs');
	const contents = `
		import {Text, render} from 'ink';
		render(<Text>ready</Text>, {debug: true});
		setInterval(() => {}, 1000);
	`;
	await build({
		stdin: {contents, loader: 'jsx', resolveDir: import.meta.dirname},
		outfile,
		bundle: true,
		platform: 'node',
		format: 'esm',
		jsx: 'automatic',
		minifyWhitespace: true,
		minifySyntax: true,
		alias: {'react-devtools-core': 'node:util'},
		logLevel: 'error',
		define: {'process.env.NODE_ENV': '"production"'},
		banner: {js: 'import {createRequire} from "node:module"; const require = createRequire(import.meta.url);'},
	});
	return outfile;
}

async function keys(run) {
	return withPane(run, {}, async pane => {
		await pane.drawn(okRow(longRun));
		await pane.settled();
		const times = [];
		while (times.length < 100) {
			pane.press('j');
			times.push(await pane.drawn(cursorOn(longRun - times.length - 1)));
			await setTimeout(70);
		}

		// The mark shows where the cursor was after the last key.
		pane.press(`${'j'.repeat(500)} `);
		await pane.drawn(/● +micro_\d+ /);
		const lost = Number(/● +micro_(\d+) /.exec(pane.output)[1]) - (longRun - 600);
		// The list has 39 rows in view.
		return {moving: middle(times.slice(0, 38)), scrolling: middle(times.slice(40)), lost};
	});
}

async function landing(run) {
	return withPane(run, {}, async pane => {
		await pane.drawn(okRow(longRun));
		await pane.settled();
		const times = [];
		for (let step = longRun + 1; times.length < 10; step++) {
			writeSave(run.root, step);
			pane.reset();
			times.push(await pane.drawn(new RegExp(`micro_${step} `)));
			await pane.drawn(okRow(step));
		}

		return {seconds: Math.max(...times)};
	});
}

// Hard links make 50 GiB of work out of half a GiB.
async function busyKeys(run) {
	const large = backdate(writeSave(scratch, 51, {rows: 64 * mebibyte}));
	for (let step = 100; step < 200; step++) {
		fs.mkdirSync(path.join(run.root, `micro_${step}`));
		for (const name of fs.readdirSync(large)) {
			fs.linkSync(path.join(large, name), path.join(run.root, `micro_${step}`, name));
		}
	}

	return withPane(run, {flags: ['--verify-all']}, async pane => {
		await pane.drawn(okRow(198));
		const times = [];
		while (times.length < 100) {
			await until(() => pane.hasJob);
			pane.press('j');
			times.push(await pane.drawn(cursorOn(times.length < 99 ? 198 - times.length : 50)));
			await setTimeout(70);
		}

		return {median: middle(times), slowest: Math.max(...times)};
	});
}

async function idle(run) {
	return withPane(run, {}, async pane => {
		await pane.drawn(okRow(longRun));
		await pane.settled();
		const before = pane.cpu;
		await setTimeout(60_000);
		return {share: (pane.cpu - before) / 60, rss: pane.rss};
	});
}

async function growth(run) {
	const [probe, answer] = [path.join(scratch, 'probe.cjs'), path.join(scratch, 'heap')];
	// Compiled code is left out: it grows as more functions become hot, however few checkpoints there are.
	fs.writeFileSync(probe, `process.on('SIGUSR2', () => {
		gc();
		const code = require('v8').getHeapCodeStatistics();
		const bytes = process.memoryUsage().heapUsed - code.code_and_metadata_size - code.bytecode_and_metadata_size;
		require('fs').writeFileSync(${JSON.stringify(answer)}, String(bytes));
	});`);
	return withPane(run, {nodeFlags: ['--expose-gc', '--require', probe]}, async pane => {
		await pane.drawn(/Waiting/);
		let step = 0;
		const landUntil = async last => {
			while (step < last) {
				const batch = Array.from({length: 10}, () => ++step);
				pane.reset();
				for (const each of batch) {
					writeSave(run.root, each);
					fs.rmSync(path.join(run.root, `micro_${each - 10}`), {recursive: true, force: true});
				}

				for (const each of batch) {
					await pane.drawn(okRow(each));
				}
			}

			await pane.settled();
			fs.writeFileSync(answer, '');
			pane.signal('SIGUSR2');
			return {heap: await until(() => Number(fs.readFileSync(answer, 'utf8'))), rss: pane.rss};
		};

		return {before: await landUntil(500), after: await landUntil(1500)};
	});
}
