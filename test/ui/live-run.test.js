// What the app shows of a run beyond its saves: progress, the logged curves, and the way back from a trouble.
import test from 'ava';
import {row} from '../helpers/app.js';
import {fakeResuming} from './helpers/bundle.js';
import {fakeRow, fakeRun, now, root} from './helpers/fakes.js';
import {renderApp} from './helpers/render-app.js';

const minute = 60_000;
const progress = {
	step: 340,
	plannedSteps: 5000,
	stepsPerSecond: 2.5,
	secondsLeft: 1864,
	stepsAtRisk: 40,
	secondsAtRisk: 16,
	lastSignOfLifeAt: now - 2000,
	nextSaveAt: now + (3.5 * minute),
	saveSeconds: 12,
};

const logged = (count, valueAt) => Array.from({length: count}, (_, index) => [index + 1, valueAt(index + 1)]);
const curves = {loss: logged(340, step => step === 337 ? 9 : 4 - (step / 200)), grad_norm: logged(340, () => 0.5)};
const logFiles = [`${root}/tb/events.out.tfevents.1.node`];
const liveRun = fields => fakeRun([100, 200, 300], {progress, curves, logFiles, ...fields});

test('the top lines have the run\'s progress, as much as is known and fits', async t => {
	const app = await renderApp(t, liveRun(), {width: 80, height: 24});
	t.deepEqual(app.screen.split('\n').slice(1, 3).map(line => line.trim().split(/ {3}/)), [
		['step 340 of 5000', '2.50 steps/s', '31 min left', 'last sign of life just now'],
		['at risk 40 steps, 16 s', 'next save in 3m', 'saves take 12 s'],
	]);
	t.regex(app.screen, /checkpoints ─+ log: tb\/events\.out\.tfevents\.1\.node/);
	t.regex(await app.resize(180, 12), /step 340 of 5000 .*saves take 12 s/);
	t.regex(await app.resize(40, 10), /\n step 340\/5000 .*at risk 40/);
	app.watch.publish({runs: [liveRun({progress: {step: 300}})]});
	t.regex(await app.resize(80, 24), /\n step 300\n RAM/);
});

test('the chart below the list follows the log, marks the saves, and switches its metric', async t => {
	const run = liveRun({troubles: [{kind: 'spike', step: 337}]});
	const app = await renderApp(t, {...run, rows: run.rows.slice(0, 2)}, {width: 80, height: 24});
	t.regex(app.screen, /╭─ loss 2\.300.*9\.000 .*2\.300 .* 1 ─+○─+●─+●─+▲─* 340/s);
	app.watch.publish({runs: [liveRun({curves: {...curves, loss: [...curves.loss, [350, Number.NaN]]}})]});
	t.regex(await app.send(), /loss 2\.300  ✖ not finite at step 350/);
	t.regex(await app.press('m'), /╭─ grad_norm 0\.5000/);
	t.regex(await app.press('M', 'M'), /╭─ norm 100\.00/);
});

test('the chart\'s cursor reads points, stops on a spike, and follows the log at the end', async t => {
	const app = await renderApp(t, liveRun(), {width: 80, height: 24});
	t.regex(await app.press('c'), /step 340  2\.3000 +last save before: micro_300.*step +50 +100 +150/s);
	t.regex(await app.press('left'), /step 337  9\.0000.*\n│ 9\.000 .*●/);
	t.regex(await app.press('[', '['), /step 200  3\.0000 +saved as micro_200/);
	t.regex(await app.press('g'), /step 1  3\.9950/);
	await app.press('G');
	app.watch.publish({runs: [liveRun({curves: {loss: [...curves.loss, [350, 1]]}})]});
	t.regex(await app.send(), /step 350  1\.0000/);
});

test('the chart zooms around the cursor, until each point can be read', async t => {
	const app = await renderApp(t, liveRun(), {width: 40, height: 10});
	t.regex(await app.press('c', '[', '[', '+'), /zoomed.*115 ─+●─+ 285/s);
	t.notRegex(app.screen, /9\.000/);
	t.regex(await app.press('+', '+', '+', 'right'), /step 201  2\.9950/);
	t.regex(await app.press('0'), / 1 ─.* 340/);
});

test('nothing is drawn again for a snapshot that has not changed', async t => {
	const app = await renderApp(t, liveRun(), {width: 200, height: 60});
	const before = app.frameCount;
	app.watch.publish({});
	await app.send();
	t.is(app.frameCount, before);
});

test('P pins the last good save that an alert names, and never releases it', async t => {
	function troubled(pin) {
		const run = fakeRun([100, [200, {pin}], 300]);
		const alert = {kind: 'diverged', key: 'a', message: 'the loss has risen', run: root, lastGood: run.rows[1]};
		return {...run, alerts: [alert]};
	}

	const app = await renderApp(t, troubled());
	t.regex(app.screen, /▲ the loss has risen +P pins it/);
	t.regex(await app.press(' ', 'P'), /1 marked/);
	t.deepEqual(await app.queued(), [`pin ${root}/micro_200`]);
	app.watch.publish({runs: [troubled('kept')]});
	t.notRegex(await app.send(), /P pins/);
	t.regex(await app.press('P'), /micro_200 is pinned already/);
	t.is(app.watch.jobs.length, 1);

	const readOnly = await renderApp(t, troubled(), {options: {readOnly: true}});
	t.notRegex(await readOnly.press('P'), /P pins/);
	t.deepEqual(readOnly.watch.jobs, []);
});

test('the first line does not offer a diverged save without a caveat', async t => {
	const trouble = {kind: 'diverged', step: 150, lastCalmStep: 140};
	const app = await renderApp(t, fakeRun([[200, {trouble}]]));
	t.regex(app.screen, /resume from micro_200, but it diverged/);
	// A run that has finished raises no alert, and still names the save to go back to.
	app.watch.publish({runs: [fakeRun([50, 100, [200, {trouble}]])]});
	t.regex(await app.send(), /diverged: go back to micro_100/);
});

test('! names the log that was taken, and what is wrong with it', async t => {
	const app = await renderApp(t, liveRun({logProblem: 'The log is damaged.'}));
	t.regex(app.screen, /· The log is damaged/);
	t.regex(await app.press('!'), /The log is damaged.*read from.*\/nowhere\/run\/tb\/events/s);
});

test('a pin whose save has gone is listed at its step, and is verified but not deleted', async t => {
	const pin = fakeRow(200, {directory: `${root}-kept`, status: 'unchecked'});
	const app = await renderApp(t, fakeRun([100, 300], {pinRows: [{...pin, save: {...pin.save, isPin: true}}]}));
	t.regex(app.screen, /micro_300.*micro_200.*micro_100.*3 of 3/s);
	t.regex(app.screen, row('micro_200', 'only its pin is left'));
	t.regex(await app.press('j', 'x'), /Only its pin is left\. p releases that/);
	await app.press('v', 'd');
	t.deepEqual(await app.queued(2), [`verify ${pin.save.path}`, `diff ${root}/micro_100 ${pin.save.path}`]);
});

test('after a divergence, the first line, the actions and the advice all name the same save', async t => {
	const trouble = {kind: 'diverged', metric: 'loss', step: 250, lastCalmStep: 240, level: 1, peak: 9};
	const run = fakeRun([100, 200, [300, {trouble}], [400, {trouble, status: 'writing'}]]);
	const app = await renderApp(t, run, {width: 160, answers: {resume: () => fakeResuming()}});
	t.regex(app.screen, /go back to micro_200/);
	t.regex(await app.press('r'), /resume micro_400.*The last good save before that is micro_200/s);
	await app.press('escape', 's');
	t.notRegex(await app.shows('reshard micro_200', 'World size'), /after the trouble/);
	await app.press('escape');
	await app.press('j');
	await app.press('s');
	await app.shows('reshard micro_300', /micro_300 verifies, but comes after the trouble.*micro_200/s);
});

test('the advice on a half-written save names the good one', async t => {
	const run = fakeRun([100, 200, [300, {status: 'stalled'}]]);
	const app = await renderApp(t, run, {answers: {resume: () => fakeResuming()}});
	t.regex(await app.press('r'), /The last good save is micro_200/);
	app.watch.publish({runs: [fakeRun([100, [200, {status: 'corrupt'}], [300, {status: 'stalled'}]])]});
	await app.shows('The last good save is micro_100');
});

test('the first line does not offer to resume from weights alone', async t => {
	const app = await renderApp(t, fakeRun([[100, {verdict: {lacks: ['optimizer state']}}]]));
	t.regex(app.screen, /newest good: micro_100, weights only/);
});

test('an earlier attempt lends the live run no norm, and borrows no world size', async t => {
	const left = fakeRow(400, {status: 'stalled', isAbandoned: true});
	left.save.metadata = undefined;
	const live = fakeRun([[300, {isAbandoned: true, norm: 5000}], 100, [200, {norm: 110}]], {worldSize: 3});
	const app = await renderApp(t, {...live, rows: live.rows.toSpliced(2, 0, left)});
	t.regex(app.screen, /micro_200 .*\+10%/);
	t.notRegex(app.screen, /-98%|of 3 ranks/);
});
