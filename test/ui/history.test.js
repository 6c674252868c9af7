import test from 'ava';
import {fakeHistory} from './helpers/bundle.js';
import {fakeRun, root} from './helpers/fakes.js';
import {renderApp} from './helpers/render-app.js';

const steps = [100, 200, 300, 400];
const history = fakeHistory(root);

async function openHistory(t, result = history, size = {}) {
	const app = await renderApp(t, fakeRun(steps), size);
	await app.press('h');
	await app.queued();
	app.watch.endJob({results: [result]});
	await app.shows('▸Curves');
	return app;
}

test('the history shows its job\'s progress, or why that failed', async t => {
	const app = await renderApp(t, fakeRun(steps));
	await app.press('h');
	t.deepEqual(await app.queued(), [`history ${root} --partial`]);
	app.watch.changeJob({throughput: {fraction: 0.4}});
	await app.shows('history of run', /history run +■+·+ +40%/);
	app.watch.endJob({state: 'failed', error: 'The disk is gone.'});
	await app.shows('✖ failed: The disk is gone.');
});

test('the history has its curves at once, and fills in the layers as the saves are read', async t => {
	const app = await renderApp(t, fakeRun(steps, {curves: {grad_norm: [[1, 5], [400, 7]]}}));
	t.regex(await app.press('h'), /4 saves to read.*grad_norm 7\.000/s);
	t.regex(await app.press('right'), /No save has been measured yet/);
	const partial = {...history, findings: [], unread: 2};
	app.watch.changeJob({results: [{...partial, layers: [], unread: 3}, partial]});
	await app.shows('2 saves to read', /h\.0 +█/);
	t.regex(await app.press('right'), /Nothing so far/);
	app.watch.endJob({state: 'failed', error: 'The disk is gone.'});
	t.notRegex(await app.shows('The disk is gone.'), /Nothing looks wrong|no findings/);
});

test('the curves have the loss first, the saves on their axis, and a logarithmic scale', async t => {
	const app = await openHistory(t);
	t.regex(app.screen, /▲ trouble from step 300, last good: micro_200/);
	t.regex(app.screen, /loss 1\.000  ✖ not finite at step 350.*learning_rate.*eval_loss/s);
	t.regex(app.screen, /0 ─+○─+●─+▲─+● 400/);
	const linear = app.screen;
	t.not(await app.press('s'), linear);
	t.regex(app.screen, /1000 [\u2801-\u28FF]/);
	t.regex(await app.press('G'), /norm of the weights 400/);
});

test('a wide, low pane has curves side by side, and a tiny one has one at a time', async t => {
	const app = await openHistory(t, history, {width: 180, height: 12});
	t.regex(app.screen, /loss 1\.000.*learning_rate.*eval_loss/);
	t.regex(await app.resize(40, 10), /1-1 of 4/);
	t.regex(await app.press('j'), /learning_rate/);
});

test('the heat map opens from layers to tensors to one tensor\'s history', async t => {
	const app = await openHistory(t);
	t.regex(await app.press('right'), /h\.0 {13}█{8}▓{8}░{8} +▲ frozen/);
	t.regex(app.screen, /head +█{8}·{16}/);
	t.regex(await app.press('m'), /h\.0 +░{8}▓{8}█{16}/);
	t.regex(await app.press('enter'), /h\.0\.mlp.*\n.*h\.0\.gate .*▲ frozen/);
	t.regex(await app.press('j', 'enter'), /step 300, frozen: h\.0\.gate has stopped.*norm 2\.000.*change per step 0/s);
	t.regex(await app.press('escape', 'escape'), /▸Layers/);
});

test('the findings lead with the last good save, and how to resume from it', async t => {
	const [troubled, healthy] = [await openHistory(t), await openHistory(t, {...history, findings: []})];
	t.regex(await troubled.press('left'), /before the trouble is micro_200.*Call trainer\.train.*step 300, frozen/s);
	t.regex(troubled.screen, /have stopped.*\n.*· h\.0\.gate has stopped.*\n.*· from step 400: head has stopped/);
	t.regex(await healthy.press('left'), /Nothing looks wrong in 4 saves/);
});
