import test from 'ava';
import {fakePruning} from './helpers/bundle.js';
import {fakeRun} from './helpers/fakes.js';
import {renderApp} from './helpers/render-app.js';

const directory = '/nowhere/sweep';
const row = (name, text) => new RegExp(`■ ${name} .*${text}`);
const cursorOn = name => new RegExp(`▸[A-Z]■ ${name} `);
const metric = {name: 'eval_loss', mode: 'min'};

function runOf(name, values, fields) {
	const best = Math.min(...values);
	const saves = values.map((value, index) =>
		[100 * (index + 1), {metrics: {eval_loss: value}, isBest: value === best}]);
	const run = fakeRun(saves, {path: `${directory}/${name}`, metric, ...fields});
	return {...run, best: run.rows.find(({isBest}) => isBest)};
}

const runs = [runOf('lr-1', [4, 3.5, 3]), runOf('lr-2', [3, 2, 2.5], {state: 'finished'})];
const openRanked = async (t, settings) => renderApp(t, undefined, {runs, directory, isSweep: true, ...settings});

/** With its runs in the order of their names. */
async function openSweep(t, settings) {
	const app = await openRanked(t, settings);
	await app.press('o', 'g');
	return app;
}

test('a sweep is a table of runs, with their curves on one chart', async t => {
	const app = await openRanked(t);
	t.regex(app.screen, /nowhere\/sweep · 2 runs/);
	t.regex(app.screen, row('lr-1', '300 +3.000 +3.000 +6 KiB +60m +training'));
	t.regex(app.screen, row('lr-2', '300 +2.500 +★ 2.000 +6 KiB +60m +finished'));
	t.regex(app.screen, /╭─ eval_loss.*4\.000 [\u2801-\u28FF].*2\.000 .*step 100 +120 .* 300/s);
	t.regex(app.screen, /lr-2.*lr-1.*best eval_loss first/s);
	t.regex(await app.press('o'), /lr-1.*lr-2.*by name/s);
	t.notRegex(await app.type('/finished'), /lr-1/);
});

test('the table and the chart fit a wide, low pane, and the table a tiny one', async t => {
	const app = await openSweep(t, {width: 180, height: 12});
	t.regex(app.screen, /RUN .*STATE +eval_loss/);
	t.regex(await app.resize(40, 10), / {3}lr-2 +★ 2.000 +60m +finished/);
	t.regex(await app.type('/best<2.5 finished'), /\/best<2.5 finished +1 of 2/);
});

test('a run that is far worse than the others leaves the chart, unless higher is better', async t => {
	const four = [[4, 3, 2], [4, 3.5, 3], [5, 4, 3], [4, 21, 1e30]].map((values, index) => [`lr-${index}`, values]);
	const three = four.with(3, ['lr-3', [4, 21, 21]]);
	for (const each of [four, three]) {
		/* eslint-disable no-await-in-loop */
		const app = await openSweep(t, {runs: each.map(([name, values]) => runOf(name, values))});
		t.regex(app.screen, /│ 5\.000 .*↑.*D.*↑/);
		t.regex(await app.press('G', 'c'), /│ 5\.000 .*↑●.*A lr-0 +B lr-1 +C lr-2 +D lr-3/s);
		t.notRegex(await app.press('s'), /↑↑/);
		/* eslint-enable no-await-in-loop */
	}

	const fields = {metric: {name: 'eval_loss', mode: 'max'}};
	const app = await openSweep(t, {runs: three.map(([name, values]) => runOf(name, values, fields))});
	t.regex(app.screen, /│ 21\.00 /);
});

test('a run that ended diverged does not pass for finished', async t => {
	const diverged = {...runs[1], troubles: [{kind: 'diverged', step: 250}]};
	const app = await openSweep(t, {runs: [runs[0], diverged]});
	t.regex(app.screen, row('lr-2', 'diverged'));
	t.notRegex(await app.type('/diverged'), /lr-1/);
});

test('Enter opens a run, and Escape returns to the same row', async t => {
	const app = await openSweep(t);
	t.regex(await app.press('j', 'enter'), /sweep\/lr-2.*micro_300/s);
	t.regex(await app.press('escape'), cursorOn('lr-2'));
});

test('checkpoints marked in different runs are compared and averaged, but not deleted together', async t => {
	const app = await openSweep(t, {width: 160});
	t.regex(await app.press('enter', 'G', ' ', 'escape', 'j', ' '), /2 marked/);
	const sources = `${directory}/lr-1/micro_100 ${directory}/lr-2/micro_200`;
	t.regex(await app.press('d'), /diff lr-1\/micro_100 → lr-2\/micro_200/);
	t.regex(await app.press('escape', 'enter', 'x'), /The marks are in several runs/);
	await app.press('a', 'enter');
	const output = `${directory}-exports/average-lr-1-lr-2`;
	t.deepEqual(await app.queued(2), [
		`diff ${sources}`,
		`average --checkpoints ${sources} --output ${output}`,
	]);
});

test('an export from a sweep goes beside the sweep, under its run\'s name', async t => {
	const app = await openSweep(t);
	await app.press('enter', 'e', 'enter');
	t.deepEqual(await app.queued(), [`export ${directory}/lr-1/micro_300 ${directory}-exports/lr-1/micro_300`]);
});

test('a directory turns into a sweep, and a run that has gone says so', async t => {
	const app = await renderApp(t, fakeRun([]));
	app.watch.publish({runs, directory, isSweep: true});
	await app.shows('2 runs');
	await app.press('j', 'enter');
	app.watch.publish({runs: runs.slice(1)});
	t.regex(await app.send(), /This run is gone/);
	t.regex(await app.press('escape'), cursorOn('lr-2'));
});

test('whatever is about one save of a sweep names its run', async t => {
	const app = await openSweep(t, {width: 80, answers: {prune: () => fakePruning(['micro_100'])}});
	t.regex(await app.press('enter'), /esc back  \? help/);
	t.regex(await app.press('enter'), /╭─ lr-1\/micro_300/);

	// The mark is in the first run, and the second is on the screen.
	await app.press('escape', 'G', ' ', 'escape', 'j', 'enter');
	t.regex(await app.press('e'), /export lr-1\/micro_100/);
	await app.press('escape', 'x');
	await app.shows('Delete micro_100 from lr-1?');

	app.watch.addJob({kind: 'verify', subject: 'micro_200', argv: [], reads: [`${directory}/lr-2/micro_200`]});
	t.regex(await app.press('escape', 'J'), /verify +lr-2\/micro_200/);
	await app.press('escape');
	t.regex(await app.resize(200, 60), /╭─ jobs.*\n.*verify lr-2\/micro_200/);
});

test('the names of runs lose the words that they share', async t => {
	const names = ['1e-3-bs256', '1e-3-bs512', '3e-3-bs256'].map(part => `llama3-8b-lr${part}-wd0.1-warmup2000-seed0`);
	const app = await openSweep(t, {runs: names.map(name => runOf(name, [3, 2])), width: 80, height: 24});
	t.deepEqual(app.screen.match(/(?<=■ )…\S+/g), ['…lr1e-3-bs256…', '…lr1e-3-bs512…', '…lr3e-3-bs256…']);
});

test('each of a dozen curves bears the letter of its row', async t => {
	const dozen = Array.from({length: 12}, (_, index) => runOf(`lr-${index}`, [13, index + 0.5, index]));
	const app = await openSweep(t, {runs: dozen, width: 80, height: 40});
	const [table, chart] = app.screen.split('╭─ eval_loss');
	for (const [index, letter] of [...'ABCDEFGHIJKL'].entries()) {
		t.true(table.includes(`${letter}■ lr-${index} `));
		t.true(chart.split('╰')[0].includes(letter));
	}
});

test('runs are filtered by a number, and all marked at once', async t => {
	const app = await openSweep(t);
	t.notRegex(await app.type('/best<2.5'), /lr-1/);
	t.regex(await app.press('escape'), cursorOn('lr-2'));
	t.regex(await app.press('A', 'd'), /diff lr-1\/micro_300 → lr-2\/micro_200/);
});

test('m switches the metric of the table and the chart, and c reads any run\'s curve', async t => {
	const logged = (run, last) => ({...run, curves: {loss: [[1, 9], [300, last]]}});
	const app = await openRanked(t, {runs: [logged(runs[0], 1.25), logged(runs[1], 1.75)]});
	t.regex(await app.press('m'), /STEP +LOSS.*lr-1 +300 +1\.250.*╭─ loss/s);
	t.regex(await app.press('c'), /loss of A lr-1.*step 300  1\.2500/s);
	t.regex(await app.press('down'), /loss of B lr-2.*step 300  1\.7500/s);
	t.regex(await app.press('m'), /eval_loss of B lr-2.*step 300  2\.5000/s);
});

test('no run is the best by a metric that none of its saves has', async t => {
	const app = await openRanked(t, {runs: [fakeRun([], {curves: {loss: [[1, 9], [5, 3]]}})]});
	t.regex(app.screen, /LOSS +BEST.*3\.000/s);
	t.notRegex(app.screen, /★/);
});

test('i shows the hyperparameters that differ, and reads them only then', async t => {
	const compared = runs.map(({path}, index) => ({path, hyperparameters: {lr: [0.001, 0.002][index]}}));
	const app = await openRanked(t, {answers: {runs: () => compared}});
	t.deepEqual(app.asked, []);
	await app.press('i');
	await app.shows(/RUN +LR +STEP/, row('lr-1', '0.001'), row('lr-2', '0.002'));
	t.notRegex(await app.press('i'), /0\.001/);
});
