import test from 'ava';
import stringWidth from 'string-width';
import {cursorOn, row} from '../helpers/app.js';
import {fakePruning} from './helpers/bundle.js';
import {fakeRun, root} from './helpers/fakes.js';
import {renderApp} from './helpers/render-app.js';

const namesOn = screen => screen.match(/(?<=^\W*)micro_\d+(?=  )/gm);
const steps = count => Array.from({length: count}, (_, index) => index + 1);
const small = {width: 80, height: 25};
const corrupt = {status: 'corrupt', problems: [{file: 'weights_rank1.safetensors', message: 'A wrong SHA-256.'}]};

function prunePlan(words, keptName) {
	const names = words.filter((_, index) => words[index - 1] === '--only');
	return fakePruning(names.filter(name => name !== keptName), {[keptName]: 'the last good checkpoint'}, [keptName]);
}

const pruning = {answers: {prune: words => prunePlan(words, 'micro_100')}};

test('the movement keys go by a row, by a page and to the ends', async t => {
	const app = await renderApp(t, fakeRun(steps(60)), small);
	t.regex(app.screen, cursorOn('micro_60'));
	t.regex(app.screen, /1-14 of 60/);
	t.regex(await app.press('down', 'j', 'j'), cursorOn('micro_57'));
	t.regex(await app.press('up', 'k'), cursorOn('micro_59'));
	t.regex(await app.press('pagedown'), cursorOn('micro_46'));
	t.regex(await app.press('pageup'), cursorOn('micro_59'));
	t.regex(await app.press('G'), cursorOn('micro_1'));
	t.regex(await app.press('g'), cursorOn('micro_60'));
});

test('keys that arrive faster than frames all act, in order and across screens', async t => {
	const app = await renderApp(t, fakeRun(steps(60)), small);
	const screen = await app.press('G', 'k', 'k', ' ', 'J', 'escape', 'k', 'k', ' ');
	t.deepEqual(screen.match(/(?<=● )micro_\d+/g), ['micro_4', 'micro_3']);
	t.regex(screen, cursorOn('micro_3'));
});

test('keys typed before the directory is listed act once it is, but q acts at once', async t => {
	const [patient, hasty] = [await renderApp(t), await renderApp(t)];
	t.regex(await patient.press('j'), /Listing \/nowhere\/run/);
	patient.watch.publish({runs: [fakeRun([100, 200])]});
	await patient.shows(cursorOn('micro_100'));
	await hasty.press('j', 'q');
	t.deepEqual([patient.watch.isStopped, hasty.watch.isStopped], [false, true]);
});

test('the cursor follows the newest save until it is moved, and again after g', async t => {
	const app = await renderApp(t, fakeRun([100, 200]));
	const land = async (...saves) => {
		app.watch.publish({runs: [fakeRun(saves)]});
		return app.send();
	};

	t.regex(await land(100, 200, 300), cursorOn('micro_300'));
	await app.press('j', 'k');
	t.regex(await land(100, 200, 300, 400), cursorOn('micro_300'));
	await app.press('g');
	t.regex(await land(100, 200, 300, 400, 500), cursorOn('micro_500'));
});

test('the cursor and the marks hold to their checkpoints, and the cursor to its place if its own goes', async t => {
	const app = await renderApp(t, fakeRun([50, 100, 200]));
	t.regex(await app.press(' '), /1 marked/);
	app.watch.publish({runs: [fakeRun([50, 100, 200, 300])]});
	t.regex(await app.shows('micro_300', cursorOn('micro_100')), /● micro_200/);
	app.watch.publish({runs: [fakeRun([50, 200, 300])]});
	t.regex(await app.send(), cursorOn('micro_50'));
	t.notRegex(await app.press('escape'), /●|marked/);
});

test('the wheel scrolls, and a click selects', async t => {
	const app = await renderApp(t, fakeRun(steps(60)), small);
	t.regex(await app.send({type: 'wheel', direction: 1}, {type: 'wheel', direction: 1}), /7-20 of 60/);
	const y = app.screen.split('\n').findIndex(line => line.includes('micro_45'));
	t.regex(await app.send({type: 'click', position: {x: 10, y}}), cursorOn('micro_45'));
	t.regex(await app.send({type: 'click', position: {x: 10, y: 0}}), cursorOn('micro_45'));
	t.regex(await app.send({type: 'wheel', direction: -1}), /4-17 of 60/);
});

test('the list is filtered by status or name, and put in another order', async t => {
	const app = await renderApp(t, fakeRun([[100, {loss: 2}], [200, {...corrupt, loss: 1}], [300, {loss: 3}]]));
	t.deepEqual(namesOn(await app.type('/corrupt')), ['micro_200']);
	t.regex(app.screen, /\/corrupt.*1 of 3/);
	t.deepEqual(namesOn(await app.press('ctrl+u', '_', '3', 'enter')), ['micro_300']);
	t.regex(app.screen, /\/_3.*q quit/s);
	t.deepEqual(namesOn(await app.press('escape', 'o')), ['micro_100', 'micro_200', 'micro_300']);
	t.regex(app.screen, /oldest first/);
	t.deepEqual(namesOn(await app.press('o')), ['micro_200', 'micro_100', 'micro_300']);
	t.regex(app.screen, /lowest loss first/);
	t.deepEqual(namesOn(await app.press('o')), ['micro_200', 'micro_300', 'micro_100']);
});

test('the run\'s metric has a column, a mark on the best save, and an order', async t => {
	const saves = [[100, {metrics: {accuracy: 0.5}}], [200, {metrics: {accuracy: 0.75}, isBest: true}], 300];
	const app = await renderApp(t, fakeRun(saves, {metric: {name: 'accuracy', mode: 'max'}}));
	t.regex(app.screen, /ACCURACY/);
	t.regex(app.screen, row('micro_200', '★ 0.7500'));
	t.deepEqual(namesOn(await app.press('o', 'o')), ['micro_200', 'micro_100', 'micro_300']);
	t.regex(app.screen, /best accuracy first/);
});

test('a recorded metric has a column unasked, and the best save says how it was checked', async t => {
	const saves = [[100, {metrics: {eval_loss: 2, mmlu: 0.5}}], [200, {metrics: {eval_loss: 1}, isBest: true}]];
	const run = fakeRun(saves, {metric: {name: 'eval_loss', mode: 'min'}, recordedMetrics: ['mmlu']});
	const app = await renderApp(t, run, {width: 120, height: 25});
	t.regex(app.screen, /EVAL_LOSS +MMLU/);
	t.regex(app.screen, row('micro_100', '0.5000'));
	t.regex(app.screen, /★ 1\.000 .*✔ ok, /);
});

test('the Δ NORM column has only changes, each since the verified save before', async t => {
	const saves = [[100, {norm: 1000}], [200, {norm: 1000.02}], [300, corrupt], [400, {norm: 900.018}]];
	const app = await renderApp(t, fakeRun(saves));
	t.regex(app.screen, row('micro_100', String.raw` 5\.000 +✔`));
	t.regex(app.screen, row('micro_200', String.raw` \+0.0020% `));
	t.regex(app.screen, row('micro_400', ' -10% '));
});

test('damage is named in its row and in the header, and ! shows every alert', async t => {
	const nan = {status: 'non-finite', problems: [{tensor: 'weight', message: 'It holds a NaN.'}]};
	const alerts = ['micro_300 is corrupt.', 'micro_200 is non-finite.'].map(message => ({key: message, message}));
	const app = await renderApp(t, fakeRun([100, [200, nan], [300, corrupt]], {alerts}), {width: 120, height: 24});
	t.regex(app.screen, row('micro_300', '✖ corrupt: weights_rank1.safetensors'));
	t.regex(app.screen, row('micro_200', '✖ non-finite: weight'));
	t.regex(app.screen, /resume from micro_100/);
	t.regex(app.screen, /▲ micro_300 is corrupt. +\+1, ! shows all/);
	t.regex(await app.press('!'), /alerts.*micro_300 is corrupt.*micro_200 is non-finite/s);
});

test('the header says why a lower step is taken for the newest save', async t => {
	const orderNote = 'The run was restarted from step 100.';
	const app = await renderApp(t, fakeRun([[900, {isAbandoned: true}], 200], {orderNote}));
	t.true(app.screen.includes(orderNote));
});

test('an empty run and a missing directory are waited for', async t => {
	const app = await renderApp(t, fakeRun([]));
	t.regex(app.screen, /Waiting for the first checkpoint in \/nowhere\/run/);
	t.regex(await app.press('e'), /There is no checkpoint to act on/);
	app.watch.publish({runs: [fakeRun([], {problem: 'does not exist'})]});
	t.regex(await app.send(), /Waiting for \/nowhere\/run, which does not exist/);
	app.watch.publish({runs: [fakeRun([100], {root: `${root}/checkpoints`})]});
	t.regex(await app.send(), /run\/checkpoints · sharded · 2 ranks/);
});

test('a key that cannot act on a checkpoint says why', async t => {
	const app = await renderApp(t, fakeRun([[100, {kind: 'manifest'}], [200, corrupt]]));
	t.regex(app.screen, /resume from micro_100/);
	t.regex(await app.press('e'), /micro_200 is corrupt\./);
	t.notRegex(app.screen, /Destination/);
	t.regex(await app.press('j', 'x'), /share their shards/);
});

test('--read-only turns pin and delete off, and the keys say why', async t => {
	const app = await renderApp(t, fakeRun([100, 200]), {options: {readOnly: true}});
	t.regex(app.screen, /read-only/);
	t.regex(await app.press('x'), /Pin and delete are off/);
	t.notRegex(await app.press('j'), /Pin and delete are off/);
	t.regex(await app.press('p'), /Pin and delete are off/);
	t.deepEqual([app.asked, app.watch.jobs], [[], []]);
});

test('v verifies the marked checkpoints, newest first', async t => {
	const app = await renderApp(t, fakeRun([[100, {status: 'unchecked'}], [200, corrupt]]));
	t.regex(app.screen, /none verified yet/);
	t.notRegex(await app.press(' ', ' ', 'v'), /marked/);
	t.deepEqual(app.watch.verified, [`${root}/micro_200`, `${root}/micro_100`]);
});

test('p pins, and releases a pin without asking while the run holds the same save', async t => {
	const app = await renderApp(t, fakeRun([[100, {pin: 'kept'}], 200]));
	t.regex(app.screen, row('micro_100', 'pinned'));
	await app.press('p', 'j', 'p');
	t.deepEqual(app.watch.commands, [`pin ${root}/micro_200`, `pin ${root}/micro_100 --undo`]);
	app.watch.endJob({});
	t.notRegex(await app.shows('unpin micro_100: done'), /Cancel/);
});

test('releasing the only copy asks first', async t => {
	const app = await renderApp(t, fakeRun([[100, {pin: 'stale'}]]));
	await app.press('p');
	app.watch.endJob({state: 'failed', error: 'It is the only copy.', errorCode: 'only-copy'});
	await app.shows('Delete the only copy of micro_100?', 'a later save', '▸ Cancel');
	t.is(app.watch.jobs.length, 1);
	await app.press('y');
	t.is(app.watch.commands[1], `pin ${root}/micro_100 --undo --yes`);
});

test('x shows prune\'s plan, starts on Cancel, and deletes only what the plan named', async t => {
	const app = await renderApp(t, fakeRun([100, 200]), pruning);
	await app.press(' ', ' ', 'x');
	await app.shows('Delete micro_200?', '▸ Cancel', 'micro_200: 2 KiB, ok', 'micro_100 is kept: the last good');
	t.regex(app.screen, /It first reads micro_100 again/);
	t.regex(await app.press('enter'), /2 marked/);
	t.deepEqual(app.watch.jobs, []);
	t.false(app.asked[0].includes('--yes'));

	await app.press('x');
	await app.shows('▸ Cancel');
	await app.press('right', 'enter');
	t.deepEqual(app.watch.commands, [`prune ${root} --only micro_200 --yes`]);
	app.watch.endJob({results: [fakePruning(['micro_200'], {micro_100: 'not named'})]});
	await app.shows('delete micro_200: done, 2 KiB freed');
});

test('if prune keeps a checkpoint after all, the app gives its reason', async t => {
	const app = await renderApp(t, fakeRun([100, 200]), pruning);
	await app.press('x');
	await app.shows('▸ Cancel');
	await app.press('y');
	app.watch.endJob({results: [fakePruning([], {micro_100: 'not named', micro_200: 'the last good checkpoint'})]});
	t.notRegex(await app.shows('✖ delete micro_200: micro_200 is kept: the last good checkpoint.'), /not named/);
});

test('the title names the trainer, not the format', async t => {
	const app = await renderApp(t, fakeRun([100], {trainer: 'verl'}));
	t.regex(app.screen, /nowhere\/run · verl · 2 ranks/);
});

test('x offers nothing to confirm when prune would keep the checkpoint, or a job needs it', async t => {
	const app = await renderApp(t, fakeRun([100]), pruning);
	await app.press('x');
	await app.shows('Nothing can be deleted', 'last good checkpoint');
	await app.press('y', 'enter', 'escape');
	t.deepEqual(app.watch.jobs, []);
	app.watch.addJob({kind: 'export', subject: 'micro_100', argv: [], reads: [`${root}/micro_100`]});
	t.regex(await app.press('x'), /A job needs it: export micro_100/);
});

test('a paste does nothing in the list, and is text in the filter', async t => {
	const app = await renderApp(t, fakeRun([100, 200]), pruning);
	const before = app.screen;
	t.is(await app.send({type: 'paste', text: 'tmux copy\nq'}), before);
	t.deepEqual([app.asked, app.watch.jobs, app.watch.isStopped], [[], [], false]);
	await app.press('/');
	t.deepEqual(namesOn(await app.send({type: 'paste', text: '_100\n'})), ['micro_100']);
});

test('a confirmation ignores input that came before it was drawn, for as long as that keeps coming', async t => {
	const app = await renderApp(t, fakeRun([100, 200]), pruning);
	await app.type('xy');
	// As from a terminal that does not mark pastes, and sends one in many chunks.
	for (let chunk = 0; chunk < 50 && !app.screen.includes('▸ Cancel'); chunk++) {
		await app.press('y', 'right', 'enter'); // eslint-disable-line no-await-in-loop
	}

	await app.shows('Delete micro_200?', '▸ Cancel');
	t.deepEqual(app.watch.jobs, []);
	await app.press('y');
	t.is(app.watch.jobs.length, 1);
});

test('a resize down to 40 by 10 drops columns, and a resize back brings them back', async t => {
	const app = await renderApp(t, fakeRun([100, 200, 300]), {width: 160, height: 50});
	t.regex(app.screen, /STEP +SIZE +AGE +LOSS +Δ NORM +STATUS/);
	t.regex(app.screen, /╭─ loss/);
	const narrow = await app.resize(40, 10);
	t.regex(narrow, /disk.*\n.* micro_300 +60m +✔ ok/);
	t.regex(narrow, /^.*resume from micro_300\n step 300\n.*RAM.*disk/);
	t.regex(narrow, /q quit$/);
	t.deepEqual(narrow.match(/micro_\d+(?= .*✔ ok)/g), ['micro_300', 'micro_200', 'micro_100']);
	t.regex(await app.resize(160, 50), /STEP +SIZE +AGE +LOSS +Δ NORM +STATUS/);
});

test('a wide, low pane has the curves beside the list', async t => {
	const app = await renderApp(t, fakeRun([100, 200, 300]), {width: 180, height: 12});
	t.regex(app.screen, /CHECKPOINT.*STATUS +loss 2\.500 +norm 100\.00/);
	t.regex(app.screen, /micro_300 .* 5\.000 [\u2801-\u28FF]/);
});

test('columns line up after wide characters, and control characters are shown escaped', async t => {
	const app = await renderApp(t, fakeRun([[100, {name: '模型-100'}], 200, [300, {name: 'micro_300\u001B]2;x\u0007'}]]));
	const rows = app.screen.split('\n').filter(line => line.includes('✔ ok'));
	t.is(rows.length, 3);
	t.is(new Set(rows.map(line => stringWidth(line.slice(0, line.indexOf('✔'))))).size, 1);
	t.true(app.screen.includes(String.raw`resume from micro_300\x1b]2;x\x07`));
});

test('every screen can be used at 40 by 10', async t => {
	const answers = {...pruning.answers};
	const app = await renderApp(t, fakeRun([100, 200, 300]), {width: 40, height: 10, answers});
	const screens = {
		e: 'Destination',
		s: 'World size',
		a: 'uniform',
		d: 'starting',
		h: 'Curves',
		enter: 'Overview',
		J: 'diff',
		'?': 'move',
		x: '▸ Cancel',
	};
	/* eslint-disable no-await-in-loop */
	for (const [key, text] of Object.entries(screens)) {
		await app.press(key);
		const screen = await app.shows(text);
		const lines = screen.split('\n');
		t.is(lines.length, 10);
		t.regex(lines.at(-1), /esc back/);
		t.true(lines.every(line => stringWidth(line) <= 40));
		t.regex(await app.press('escape'), /q quit/);
	}
	/* eslint-enable no-await-in-loop */
});

test('for a bucket, the header has the run\'s size and the traffic in place of the disk', async t => {
	const app = await renderApp(t, fakeRun([100, 200], {disk: undefined}), {traffic: {requests: 12, bytes: 1024}});
	t.regex(app.screen, /bucket 4 KiB · 12 requests · 1 KiB downloaded/);
	t.notRegex(app.screen, /disk/);
});

test('at 80 columns, the size gives way to the change of the norm', async t => {
	const saves = [[100, {metrics: {val_acc: 0.5}}], [200, {metrics: {val_acc: 0.6}, norm: 110}]];
	const app = await renderApp(t, fakeRun(saves, {metric: {name: 'val_acc', mode: 'max'}}), small);
	t.regex(app.screen, /micro_200 .* 0\.6000 +\+10%/);
});

test('while the cursor follows a save that is being written, an action takes the newest good one', async t => {
	const app = await renderApp(t, fakeRun([100, 200, [300, corrupt], [400, {status: 'writing'}]]), pruning);
	t.regex(await app.press('e'), /export micro_200.*Took micro_200: micro_400 is still being written/s);
	t.regex(await app.press('escape', 'd'), /diff micro_100 → micro_200/);
	await app.press('escape', 'v', 'p');
	t.deepEqual(app.watch.verified, [`${root}/micro_200`]);
	t.is(app.watch.commands.at(-1), `pin ${root}/micro_200`);
	t.notRegex(await app.press('j', 'k', 'e'), /Destination/);
	t.regex(app.screen, /micro_400 is still being written/);
});

test('a deletion and the release of a pin never move on to another checkpoint', async t => {
	const app = await renderApp(t, fakeRun([100, [200, {pin: 'kept'}], [300, {status: 'writing'}]]), pruning);
	t.regex(await app.press('x'), /micro_300 is still being written/);
	t.regex(await app.press('p'), /micro_200 is pinned already/);
	t.deepEqual([app.asked, app.watch.jobs], [[], []]);
});

test(': goes to a step, or to the nearest one', async t => {
	const app = await renderApp(t, fakeRun(steps(60).map(step => step * 100)), small);
	t.regex(await app.type(':1200'), /step 1200/);
	t.regex(await app.press('enter'), cursorOn('micro_1200'));
	await app.type(':4.07k');
	t.regex(await app.press('enter'), cursorOn('micro_4100'));
	t.regex(app.screen, /The nearest to step 4070 is micro_4100/);
	t.regex(await app.press(':', 'x', 'enter'), /Write a step/);
	t.regex(await app.press(':', '1', 'escape'), cursorOn('micro_4100'));
});

test('V marks a range and A all that is shown, but for a save that is being written', async t => {
	const app = await renderApp(t, fakeRun([...steps(7), [8, {status: 'writing'}]]));
	const marked = screen => screen.match(/(?<=● micro_)\d/g).join('');
	t.regex(await app.press('V'), /Mark one end of the range/);
	t.is(marked(await app.press('j', 'j', ' ', 'j', 'V')), '654');
	t.is(marked(await app.press('U', 'G', ' ', 'k', 'V')), '21');
	t.is(marked(await app.press('A')), '7654321');
	t.is(marked(await app.press('U', ...'/step>5', 'enter', 'A', 'escape')), '76');
});

test('the filter compares the step, the loss and any metric', async t => {
	const saves = [[100, {loss: 3}], [200, {loss: 2, metrics: {'val/Acc': 0.5}}], [300, {...corrupt, loss: 0.001}]];
	const app = await renderApp(t, fakeRun([...saves, [400, {name: 'micro_400-step=9', loss: 4}]]));
	const shown = async query => namesOn(await app.press('escape', ...`/${query}`));
	t.deepEqual(await shown('loss<2'), ['micro_300']);
	t.deepEqual(await shown('loss <= 2'), ['micro_300', 'micro_200']);
	t.deepEqual(await shown('loss<3.5 ok step>100'), ['micro_200']);
	t.deepEqual(await shown('loss=1e-3'), ['micro_300']);
	t.deepEqual(await shown('val/acc>0'), ['micro_200']);
	t.regex(await app.press('escape', ...'/step=9'), cursorOn('micro_400-step=9'));
	t.regex(await app.press('escape', ...'/los<2'), /Nothing matches\. The numbers are step, loss, norm/);
});

test('clearing a filter keeps the cursor on the row that was found', async t => {
	const app = await renderApp(t, fakeRun(steps(60)), small);
	t.regex(await app.press(...'/_17', 'enter', 'escape'), cursorOn('micro_17'));
	t.regex(await app.type('/_2'), cursorOn('micro_29'));
	t.regex(await app.press('ctrl+u'), cursorOn('micro_29'));
	t.regex(await app.press(...'zzz', 'escape'), cursorOn('micro_29'));

	await app.press('g', ...'/ok', 'escape');
	app.watch.publish({runs: [fakeRun(steps(61))]});
	t.regex(await app.send(), cursorOn('micro_61'));
});

test('no number loses its end to the width of its column', async t => {
	const saves = [[100, {loss: 0.000_528, metrics: {reward: -1.5e-12}, isBest: true}], [200, {loss: -123_456}]];
	const app = await renderApp(t, fakeRun(saves, {metric: {name: 'reward', mode: 'max'}}), {width: 120});
	t.regex(app.screen, row('micro_100', String.raw`5\.28e-4 +★ -1\.50e-12`));
	t.regex(app.screen, row('micro_200', String.raw`-1\.23e\+5`));
});

test('a gauge draws what its number says: the part that is free', async t => {
	const gibibyte = 2 ** 30;
	const disk = {free: 25 * gibibyte, total: 100 * gibibyte, saves: 20};
	const history = [12, 2, 12].map(count => count * gibibyte);
	const memory = {total: 16 * gibibyte, available: history[2], hostAvailable: history[2], floor: gibibyte, history};
	const app = await renderApp(t, fakeRun([100], {disk}), {memory, width: 130});
	t.regex(app.screen, /RAM ■{18}·{6} 12 GiB free of 16 GiB +disk ■{6}·{18} 25 GiB free, room for 20 saves/);
	t.regex(app.screen, /free RAM ▇▂▇ min 2 GiB/);
	t.regex(await app.resize(40, 10), /RAM 12 GiB free +disk 25 GiB free/);
});

test('a small pane has whole words for each status, and counts the marks that are out of view', async t => {
	const damaged = {status: 'corrupt', problems: [{message: 'Wrong.', file: 'weights_rank0.safetensors'}]};
	const run = fakeRun([100, 200, [300, {isBest: true, pin: 'kept'}], [400, damaged], [500, {status: 'writing'}]]);
	const app = await renderApp(t, run, {width: 40, height: 10});
	t.regex(app.screen, /◌ writing 2\/2 *\n.*✖ corrupt *\n.*✔ ok · pinned *\n/);
	t.regex(await app.press('G', ' ', 'g'), /1 marked/);
	t.regex(await app.press('j', 'enter', 'j', 'j'), /resumable +no, it is corrupt/);
});

test('a filter that compares a known number offers no other names', async t => {
	const app = await renderApp(t, fakeRun([100, 200]));
	t.regex(await app.type('/loss<0'), /Nothing matches\. +│/);
});
