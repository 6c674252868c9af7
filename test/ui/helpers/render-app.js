import {setImmediate} from 'node:timers/promises';
import {stripVTControlCharacters} from 'node:util';
import {until} from '../../helpers/watcher.js';
import {App, HomeScreen, createElement, fakeInspection, fakePlan, render} from './bundle.js';
import {FakeWatch} from './fakes.js';
import {InputQueue} from '#source/ui/input/queue.js';
import {createStore} from '#source/ui/store.js';

const has = (screen, part) => part instanceof RegExp ? part.test(screen) : screen.includes(part);

/**
Renders the whole app with ink-testing-library, on a fake watcher.

@param run - The watched run. Pass `runs` among the settings for a sweep.
@param settings.answers - For a command's name, a function from its words to its result, or to `{error, errorCode}`.
@param settings.statistics - For a save's name, the statistics of its tensors.
*/
export async function renderApp(t, run, settings = {}) {
	const {width = 100, height = 30, ...world} = settings;
	const {options = {}, answers = {}, statistics = {}, hasSlurm = false, ...snapshot} = world;
	const watch = new FakeWatch();
	if (run ?? snapshot.runs) {
		watch.publish({runs: [run], alerts: run?.alerts ?? [], ...snapshot});
	}

	const store = createStore(createElement(HomeScreen), {width: 1, height: 1});
	const input = new InputQueue();
	const asked = [];
	const copied = [];
	const services = {
		watch,
		options,
		store,
		input,
		runChild(words) {
			asked.push(words.join(' '));
			const answer = answers[words[0]] ?? (() => words[0] === 'inspect' ? fakeInspection() : fakePlan());
			return {outcome: outcomeOf(answer(words)), cancel: () => undefined};
		},
		readStatistics: async path => statistics[path.split('/').at(-1)],
		hasSlurm: () => hasSlurm,
		copy: text => copied.push(text),
	};
	const ink = render(createElement(App, {services}));
	t.teardown(ink.unmount);

	const app = {
		watch,
		/** The commands that the app has run for itself, outside the queue of jobs. */
		asked,
		copied,
		get screen() {
			return stripVTControlCharacters(ink.lastFrame());
		},
		get frameCount() {
			return ink.frames.length;
		},
		/** All the events arrive at once, as those of one chunk of input do. */
		async send(...events) {
			for (const event of events) {
				input.push(event);
			}

			await setImmediate();
			return app.screen;
		},
		press: async (...keys) => app.send(...keys.map(key => ({type: 'key', key}))),
		type: async text => app.press(...text),
		/** Moves to a form's field, and presses keys there. */
		async edit(label, ...keys) {
			await app.shows(label);
			for (let moves = 0; moves < 30 && !app.screen.includes(`▸ ${label}  `); moves++) {
				await app.press('down'); // eslint-disable-line no-await-in-loop
			}

			return app.press(...keys);
		},
		async resize(columns, rows) {
			Object.defineProperty(ink.stdout, 'columns', {value: columns, configurable: true});
			store.resize({width: columns, height: rows});
			return app.send();
		},
		/** Waits for a screen that has all of these texts and patterns, and returns it. */
		async shows(...wanted) {
			await app.send();
			await until(
				() => wanted.every(part => has(app.screen, part)),
				() => `Wanted ${wanted.join(' and ')}, but the screen was:\n${app.screen}`,
			);
			return app.send();
		},
		/** Waits until the app has queued this many jobs, and returns their command lines. */
		async queued(count = 1) {
			await until(() => watch.jobs.length >= count, () => `No job was queued. The screen was:\n${app.screen}`);
			await app.send();
			return watch.commands;
		},
	};
	await app.resize(width, height);
	return app;
}

async function outcomeOf(answer) {
	if (Array.isArray(answer)) {
		return {results: answer, warnings: []};
	}

	const {error, errorCode, ...result} = await answer;
	return {results: Object.keys(result).length > 0 ? [result] : [], warnings: [], error, errorCode};
}
