// The screens that open over the list: details, diff, jobs and help.
import test from 'ava';
import {fakeDifference, fakeInspection, fakePlan, fakeResuming} from './helpers/bundle.js';
import {fakeRun, root} from './helpers/fakes.js';
import {renderApp} from './helpers/render-app.js';
import {mention} from '#source/core/mentions.js';

const small = {width: 80, height: 24};
const tensorsOn = screen => screen.match(/\S+(?= +F32)/g);
const statisticsOf = norms =>
	Object.fromEntries(Object.entries(norms).map(([name, norm]) => [name, {norm, max_abs: 1, nan: 0, inf: 0}]));

const changed = name => ({name, equal: false, relative_l2: 0.25, max_abs: 1});
const same = name => ({name, equal: true, relative_l2: 0, max_abs: 0});

test('the details have the whole problem, the files, and tensors that can be searched', async t => {
	const problems = [{file: 'weights_rank1.safetensors', tensor: 'weight', message: 'weight has 1 NaN.'}];
	const statistics = {micro_100: {...statisticsOf({bias: 2}), weight: {norm: null, max_abs: null, nan: 1, inf: 0}}};
	const app = await renderApp(t, fakeRun([[100, {status: 'non-finite', problems}]]), {statistics});
	await app.press('enter');
	await app.shows('Overview', /dtypes +│ 2 F32/, /ranks +│ 2/, 'weight has 1 NaN.');
	t.regex(await app.press('right'), /0 +weights_rank0\.safetensors +1 KiB.*\n.*1 +weights_rank1\.safetensors ✖/);
	await app.press('right');
	await app.shows(/SHAPE +PARAMS/, /bias +F32 +\[4] +4 +2\.000 +1\.00/, /weight +F32 +\[4, 2] +8 +1 NaN/);
	t.deepEqual(tensorsOn(await app.type('/nan')), ['weight']);
});

test('the details follow a checkpoint, and say when it has gone', async t => {
	const app = await renderApp(t, fakeRun([[100, {status: 'unchecked'}]]));
	await app.press('enter', 'left');
	await app.shows('For the norms, press v in the list.');
	app.watch.publish({runs: [fakeRun([100])]});
	t.regex(await app.press('right'), /✔ ok, checksums match/);
	app.watch.publish({runs: [fakeRun([])]});
	t.regex(await app.send(), /It is no longer in the run/);
});

test('the details show an adapter, a trainer and its parallel sizes, in a table that lines up', async t => {
	const targets = ['q_proj', 'v_proj'];
	const adapter = {rank: 16, alpha: 32, targets, base: '模型/base', holds_base: false, variants: ['dora']};
	const inspect = () => fakeInspection({adapter, trainer: 'megatron', parallel_sizes: {tensor: 2, pipeline: 4}});
	const app = await renderApp(t, fakeRun([100]), {answers: {inspect}});
	await app.press('enter');
	const screen = await app.shows('LoRA rank 16, alpha 32, dora', 'q_proj, v_proj', 'megatron', 'pipeline 4');
	const lengthOf = name => new RegExp(`│ ${name} .*?│.*?│`).exec(screen)[0].length;
	t.is(lengthOf('base'), lengthOf('targets') - '模型'.length);
});

test('the details say what keeps a save from resuming, and which files were not checked', async t => {
	const run = fakeRun([[100, {verdict: {unchecked: ['notes.txt']}}]]);
	Object.assign(run.rows[0].save.metadata, {isResumable: false, lacks: ['scheduler.pt']});
	const app = await renderApp(t, run);
	t.regex(app.screen, /ok · weights only/);
	t.regex(await app.press('enter'), /Not checked.*notes\.txt.*resumable +│ no, it lacks scheduler\.pt/s);
});

test('the tensors sort by name, parameters, norm and change, and fold by layer', async t => {
	const shapes = {'h.10.a': [2], 'h.2.a': [100], 'h.2.b': [3], head: [50]};
	const weights = Object.fromEntries(Object.entries(shapes).map(([name, shape]) => [name, {dtype: 'F32', shape}]));
	const statistics = {
		micro_100: statisticsOf({'h.10.a': 10, 'h.2.a': 3, 'h.2.b': 4, head: 2}),
		micro_200: statisticsOf({'h.10.a': 11, 'h.2.a': 3, 'h.2.b': 4, head: 1}),
	};
	const answers = {inspect: () => fakeInspection({weights})};
	const app = await renderApp(t, fakeRun([100, 200]), {statistics, answers});
	await app.press('enter', 'left');
	t.deepEqual(tensorsOn(await app.shows(/head .* -50%/)), ['h.2.a', 'h.2.b', 'h.10.a', 'head']);
	t.deepEqual(tensorsOn(await app.press('o')), ['h.2.a', 'head', 'h.2.b', 'h.10.a']);
	t.deepEqual(tensorsOn(await app.press('o')), ['h.10.a', 'h.2.b', 'h.2.a', 'head']);
	t.deepEqual(tensorsOn(await app.press('o')), ['head', 'h.10.a', 'h.2.a', 'h.2.b']);

	t.deepEqual(tensorsOn(await app.press('o', 'f')), ['h.2', 'h.10', 'head']);
	t.regex(app.screen, /h\.2 +F32 +2 tensors +103 +5\.000 +0%/);
	t.deepEqual(tensorsOn(await app.press('enter')), ['h.2', 'h.2.a', 'h.2.b', 'h.10', 'head']);
	t.deepEqual(tensorsOn(await app.press('j', 'enter')), ['h.2', 'h.10', 'head']);
});

test('d compares a checkpoint with the good one before, or two that are marked', async t => {
	const app = await renderApp(t, fakeRun([100, 200, [250, {status: 'stalled'}], 300]));
	await app.press('d');
	t.deepEqual(await app.queued(), [`diff ${root}/micro_200 ${root}/micro_300`]);
	app.watch.endJob({results: [fakeDifference([changed('weight'), same('bias')], {only_in_b: ['extra']})]});
	const screen = await app.shows('diff micro_200 → micro_300', '1 of 2 tensors differ', /extra +only in the second/);
	t.regex(screen, /weight +0\.250 +1\.00.*\n.*bias +equal/);
	t.notRegex(await app.type('/bias'), /weight/);

	await app.press('escape', 'escape', ' ', 'G', ' ', 'd');
	await app.queued(2);
	app.watch.endJob({results: [fakeDifference([same('weight'), same('bias')])]});
	await app.shows('diff micro_100 → micro_300', 'all 2 tensors are equal');
});

test('leaving a diff cancels its job, but the help over it does not', async t => {
	const app = await renderApp(t, fakeRun([100, 200]));
	await app.press('d', '?', 'escape');
	t.deepEqual(app.watch.jobs.map(({state}) => state), ['running']);
	await app.press('escape');
	t.deepEqual(app.watch.jobs.map(({state}) => state), ['cancelled']);
});

test('at 80 columns and at 40, a diff keeps the numbers of layer and expert', async t => {
	const app = await renderApp(t, fakeRun([100, 200]), small);
	await app.press('d');
	const name = 'model.language_model.layers.27.block_sparse_moe.experts.113.down_proj.weight';
	app.watch.endJob({results: [fakeDifference([changed(name)])]});
	await app.shows(/\.27\..*\.113\.down_proj/);
	t.regex(await app.resize(40, 10), /\.27\..*\.113\./);
});

test('q asks first while a job is writing, and the jobs screen cancels it', async t => {
	const app = await renderApp(t, fakeRun([100]));
	app.watch.addJob({kind: 'export', subject: 'micro_100', argv: ['export', '/a', '/b'], reads: []});
	app.watch.changeJob({throughput: {fraction: 0.5, rate: 1024, secondsLeft: 6}});
	app.watch.addJob({kind: 'verify', subject: 'micro_100', argv: [], reads: [], isAutomatic: true});
	await app.shows(/export micro_100 +■+·+ +50% .*6 s left +\+1 more/);
	await app.press('q');
	await app.shows('1 job is unfinished.', '▸ Stay', 'Stop and quit');
	t.regex(await app.press('enter', 'J'), /2 of 2 active.*▸ export +micro_100/s);
	t.regex(await app.press('x'), /▸ export +micro_100 .*cancelled/);
	t.regex(await app.press('x'), /That job has ended/);
	t.regex(await app.press('enter'), /\$ ckptop export \/a \/b/);
	await app.press('c');
	t.deepEqual(app.copied, ['ckptop export /a /b']);
	t.false(app.watch.isStopped);
	await app.press('q');
	t.true(app.watch.isStopped);
});

test('a second Ctrl-C quits without an answer', async t => {
	const app = await renderApp(t, fakeRun([100]));
	app.watch.addJob({kind: 'export', subject: 'micro_100', argv: [], reads: []});
	await app.press('ctrl+c');
	t.false(app.watch.isStopped);
	await app.press('ctrl+c');
	t.true(app.watch.isStopped);
});

test('a job that has ended shows its receipt, its warnings, and how to load what it wrote', async t => {
	const app = await renderApp(t, fakeRun([100]));
	app.watch.addJob({kind: 'verify', subject: 'micro_200', argv: [], reads: [], isAutomatic: true});
	app.watch.endJob({state: 'cancelled', reason: 'it was rotated away'});
	t.notRegex(await app.send(), /rotated away/);
	app.watch.addJob({kind: 'reshard', subject: 'micro_100', argv: [], reads: []});
	const components = {rng: 'reset'};
	const resume = fakeResuming(2, {components});
	const result = fakePlan({dst: '/a/b/c', components, resume, load_flags: ['--load', '/a/b/c']});
	app.watch.endJob({results: [result], warnings: ['Mind the gap.']});
	await app.shows('✔ reshard micro_100: done with 1 warning (J), in b/c, rng reset');
	t.regex(await app.press('J'), /micro_200 .*cancelled: it was rotated away/);
	await app.press('enter');
	await app.shows('done, in /a/b/c', '2 tensors, 48 B', /rng +│ reset/, '--load /a/b/c', '▲ Mind the gap.');
});

test('? lists the keys of the screen that it was opened from, and scrolls', async t => {
	const app = await renderApp(t, fakeRun([100]), small);
	t.regex(await app.press('?'), /s +reshard to another world size/);
	t.notRegex(app.screen, /stalled +unfinished/);
	t.regex(await app.press('G'), /stalled +unfinished/);
	t.regex(await app.press('escape', 'J', '?'), /x +cancel it/);
	t.notRegex(app.screen, /reshard/);
});

test('a page that fitted scrolls once the terminal has shrunk', async t => {
	const app = await renderApp(t, fakeRun([100]), {width: 200, height: 60});
	t.regex(await app.press('?'), /it holds a NaN/);
	await app.resize(80, 24);
	await app.shows(/1-18 of \d+/);
	t.regex(await app.press('G'), /it holds a NaN/);
});

test('! also lists what is odd about the saves that verified', async t => {
	const app = await renderApp(t, fakeRun([100, [200, {anomaly: 'norm up 80%'}]]));
	t.regex(await app.press('!'), /There is no alert.*▲ micro_200: norm up 80%/s);
});

test('the details say why a folder with no model in it has stalled', async t => {
	const run = fakeRun([[100, {status: 'stalled'}]]);
	run.rows[0].save.metadata = {sources: []};
	const app = await renderApp(t, run);
	t.regex(await app.press('enter'), /stalled.*It holds no weights in a format that ckptop knows/s);
});

test('a small pane spends no line on the border or the header of a table', async t => {
	const app = await renderApp(t, fakeRun([100]), {width: 40, height: 10});
	t.regex(await app.press('enter'), /✔ ok, checksums match\n format +sharded *\n step +100/);
	await app.press('right');
	t.regex(await app.shows('rank0'), /Tensors *\n.*rank0/);
});

test('outside a form, a message names an option by its flag', async t => {
	const app = await renderApp(t, fakeRun([100]));
	app.watch.addJob({kind: 'export', subject: 'micro_100', argv: [], reads: []});
	app.watch.endJob({state: 'failed', error: `Lower ${mention('memoryFloor')}.`});
	await app.shows('Lower --memory-floor.');
	t.regex(await app.press('J', 'enter'), /failed: Lower --memory-floor\./);
});

const hook = {kind: 'hook', subject: 'micro_100', argv: [], reads: [], isAutomatic: true, shellCommand: './eval.sh'};

test('a hook is a job with its command and its output, and r tries it again', async t => {
	const app = await renderApp(t, fakeRun([100]));
	app.watch.addJob({...hook, logFile: '/state/hook.log'});
	app.watch.changeJob({phase: 'running', output: '10%\r100%\r\n\u001B[31mno GPU\u001B[0m\u0008\n'});
	t.regex(await app.press('J'), /hook \.\/eval\.sh +micro_100 +◐ running/);
	t.regex(await app.press('r'), /Only a failed or cancelled job/);
	app.watch.endJob({state: 'failed', error: 'it exited with 3'});
	t.regex(await app.press('enter'), /exited with 3.*\$ \.\/eval\.sh.*│ 100% .*no GPU\\x08.*\/state\/hook\.log/s);
	await app.press('c');
	t.deepEqual(app.copied, ['./eval.sh']);
	t.regex(await app.press('r'), /╭─ jobs.*queued again/s);
	t.deepEqual(app.watch.retried, [1]);
	t.regex(await app.press('r'), /nothing left to try/);
});

test('quitting with duties owed names them, and asks first', async t => {
	const app = await renderApp(t, fakeRun([100]));
	const name = 'micro_100';
	app.watch.owed = [{label: 'export', name}, {label: 'hook', name, failure: 'it exited with 3'}];
	await app.press('q');
	await app.shows('2 duties are still owed.', '◦ export micro_100', '✖ hook micro_100: it exited with 3');
	t.false(app.watch.isStopped);
	await app.press('y');
	t.true(app.watch.isStopped);
});

test('a job is cancelled from its details, which then offer to try it again', async t => {
	const app = await renderApp(t, fakeRun([100]));
	app.watch.addJob({kind: 'export', subject: 'micro_100', argv: ['export', '/a', '/b'], reads: []});
	t.regex(await app.press('J', 'enter'), /\$ ckptop export.*x cancel/s);
	t.regex(await app.press('x'), /○ cancelled.*r retry/s);
});
