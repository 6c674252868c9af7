// The cost of a run's log: reading a long one, and showing a new point.
/* eslint-disable no-await-in-loop -- One measurement at a time. */
import path from 'node:path';
import process from 'node:process';
import {setTimeout} from 'node:timers/promises';
import {backdate, writeSave} from '../helpers/saves.js';
import {logEvents, rowsOf} from '../logs/helpers/events.js';
import {appRow, withPane} from './app.js';
import {madeOnce} from './run-rows.js';
import {atMost, memoryWithin} from './targets.js';
import {cli, python} from './workshop.js';

const steps = 100_000;
const stepsAtOnce = 1000;
const otherTags = [
	'grad_norm',
	'lr',
	'throughput(tps)',
	...Array.from({length: 16}, (_, index) => `memory/pool_${index}(GiB)`),
];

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
					command: [
						python,
						'-c',
						accumulate,
						path.join(run, 'tb'),
					], reads: [run], prints: new RegExp(`^${steps}$`, 'm'), isPeer: true,
				},
				ckptop: {
					command: [process.execPath, cli, 'status', run],
					reads: [run],
					prints: new RegExp(`step ${steps}`),
				},
			},
			targets: [atMost('CPU time of ckptop', 4, ({ckptop}) => ckptop.cpu, 's'), memoryWithin(128)],
		};
	},

	'app-log': appRow('From a logged point to its step on the screen', 3, newPoints, [
		atMost('shown, slowest of 10', 3, ({seconds}) => seconds, 's'),
	]),
};

async function newPoints(run) {
	const log = step => logEvents(path.join(run.root, 'tb'), [{step, ...valuesAt(step)}]);
	log(700);
	return withPane(run, {}, async pane => {
		await pane.drawn(/\b700\b/);
		const times = [];
		for (let step = 701; times.length < 10; step++) {
			// The points fall at every phase of the watcher's scans.
			await setTimeout(200 * times.length);
			pane.reset();
			log(step);
			times.push(await pane.drawn(new RegExp(String.raw`\b${step}\b`)));
		}

		return {seconds: Math.max(...times)};
	});
}
