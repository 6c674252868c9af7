// The cost of a run's log: reading a long one, and showing a new point.
/* eslint-disable no-await-in-loop -- One measurement at a time. */
import fs from 'node:fs';
import path from 'node:path';
import process from 'node:process';
import {setTimeout} from 'node:timers/promises';
import {backdate, writeSave} from '../helpers/saves.js';
import {until} from '../helpers/watcher.js';
import {logEvents, rowsOf} from '../logs/helpers/events.js';
import {Pane} from './pane.js';
import {madeOnce} from './run-rows.js';
import {atMost, memoryWithin} from './targets.js';
import {cli, python, scratch} from './workshop.js';

const steps = 100_000;
const stepsAtOnce = 1000;
const otherTags = ['grad_norm', 'lr', 'throughput(tps)', ...Array.from({length: 16}, (_, index) => `memory/pool_${index}(GiB)`)];

/** Twenty values, under torchtitan's names. */
const valuesAt = step => ({
	'loss_metrics/global_avg_loss': 2 + (6 / (1 + (step / 800))) + (0.1 * Math.sin(step)),
	...Object.fromEntries(otherTags.map((tag, index) => [tag, 2 + (0.1 * Math.sin(step * (index + 1.7)))])),
});

const longLog = () => madeOnce('long-log', root => {
	backdate(writeSave(root, steps / 2));
	for (let first = 1; first <= steps; first += stepsAtOnce) {
		logEvents(path.join(root, 'tb'), rowsOf(first, first + stepsAtOnce - 1, valuesAt));
	}
});

const accumulate = `
import sys
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
print(EventAccumulator(sys.argv[1]).Reload().Scalars("lr")[-1].step)
`;

export const logRows = {
	log() {
		const run = longLog();
		return {
			title: 'Read two million scalars from an event file',
			contenders: {
				EventAccumulator: {
					command: [python, '-c', accumulate, path.join(run, 'tb')], reads: [run], prints: new RegExp(`^${steps}$`, 'm'), isPeer: true,
				},
				ckptop: {command: [process.execPath, cli, 'status', run], reads: [run], prints: new RegExp(`step ${steps}`)},
			},
			targets: [atMost('CPU time of ckptop', 4, ({ckptop}) => ckptop.cpu, 's'), memoryWithin(128)],
		};
	},

	'app-log': () => ({
		title: 'From a logged point to its step on the screen',
		targets: [atMost('shown, slowest of 10', 3, ({seconds}) => seconds, 's')],
		async measure(program) {
			const run = {root: path.join(scratch, 'run'), env: {XDG_STATE_HOME: path.join(scratch, 'state')}, program};
			const log = step => logEvents(path.join(run.root, 'tb'), [{step, ...valuesAt(step)}]);
			backdate(writeSave(run.root, 100));
			log(700);
			const pane = new Pane(run);
			try {
				const delays = [];
				for (let step = 700; step <= 710; step++) {
					log(step);
					const loggedAt = performance.now();
					await until(() => pane.text().includes(`step ${step}`));
					delays.push((performance.now() - loggedAt) / 1000);
					// The points fall at every phase of the watcher's scans.
					await setTimeout(200 * (step % 10));
				}

				return {seconds: Math.max(...delays.slice(1))};
			} finally {
				await pane.close();
				fs.rmSync(scratch, {recursive: true, force: true});
			}
		},
	}),
};
