import {execFileSync} from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import process from 'node:process';
import test from 'ava';
import {ckptopJson} from '../helpers/cli.js';
import {f32, safetensors} from '../helpers/safetensors.js';
import {runWith} from '../helpers/saves.js';
import {fixture} from '../helpers/scratch.js';
import {makeTree} from '../helpers/tree.js';
import {commandNames} from '#source/cli/commands/index.js';
import {runCommandLine} from '#source/cli/run.js';
import * as library from '#source/index.js';

const {CkptopError, average, exportModel, inspect, latest, list, metric, verify, watch} = library;

const modelIn = t => makeTree(t, {'w.safetensors': safetensors({a: f32([2], [3, 4])})});

test('every command is in the library, but for those of the terminal', t => {
	const offered = new Set(Object.values(library).map(value => value.definition?.name));
	t.deepEqual(commandNames.filter(name => !offered.has(name)), ['demo', 'read-metadata']);
});

test('a function resolves to the very object that --json prints', async t => {
	const {source} = fixture('sharded');
	t.deepEqual(await verify(source, {statistics: true}), await ckptopJson(['verify', source, '--statistics']));
	t.deepEqual(await inspect(source, {tensors: true}), await ckptopJson(['inspect', source, '--tensors']));
	const {root} = runWith(t, 100, 200);
	t.deepEqual(await list(root), await ckptopJson(['list', root]));
});

test('arguments come in order, and paths count from cwd', async t => {
	const cwd = modelIn(t);
	const phases = new Set();
	const result = await exportModel('w.safetensors', 'out', {
		cwd, dtype: 'bfloat16', maxShardSize: '1GB', memoryFloor: 0, onProgress: ({phase}) => phases.add(phase),
	});
	t.like(result, {dst: path.join(cwd, 'out'), tensors: 1, dry_run: false});
	t.true(phases.has('export'));
	t.like(await inspect('out', {cwd}), {dtypes: {BF16: 1}});

	const {root} = runWith(t, 100, 200);
	const [first, second] = await list(root);
	await metric(first.path, {accuracy: 0.9});
	await metric(second.path, {accuracy: 0.1});
	t.like(await latest(root, {best: true, metric: 'accuracy'}), {step: 100});
});

test('an error has a code, fields, and the options that it mentions', async t => {
	const cwd = modelIn(t);
	const options = {cwd, memoryFloor: 0};
	await exportModel('w.safetensors', 'out', options);
	const error = await t.throwsAsync(exportModel('w.safetensors', 'out', options), {instanceOf: CkptopError});
	t.like(error, {code: 'destination-exists', fields: {path: path.join(cwd, 'out')}, options: ['overwrite']});
});

test('options are checked as on the command line', async t => {
	const refusals = [
		[() => verify('a', {jobs: 0}), ['jobs']],
		[() => verify('a', {quick: 'no'}), ['quick']],
		[() => verify('a', {quick: true, slurm: true}), ['slurm', 'quick']],
		[() => verify('a', {quik: true}), []],
		[() => verify('a', {env: {CKPTOP_JOBS: 'many'}}), []],
		[() => verify('a', {signal: new AbortController()}), []],
		[() => verify('a', {onWarning: true}), []],
		[() => verify('a', 'b'), []],
		[() => verify(''), []],
		[() => verify(), []],
		[() => exportModel('a', 'b', {base: 'c'}), ['base', 'mergeLora', 'adapterOnly']],
		[() => exportModel('a', 'b', {dtype: 'int8'}), ['dtype']],
		[() => average({checkpoints: ['a', 'b']}), ['output']],
		[() => metric('a', {accuracy: Number.NaN}), []],
	];
	await Promise.all(refusals.map(async ([call, options]) => {
		const error = await t.throwsAsync(call, {code: 'usage'});
		t.deepEqual(error.options, options);
	}));
});

test('an aborted export is cancelled, and leaves nothing', async t => {
	const cwd = modelIn(t);
	const controller = new AbortController();
	const exporting = exportModel('w.safetensors', 'out', {
		cwd, memoryFloor: 0, signal: controller.signal, onProgress: () => controller.abort(),
	});
	await t.throwsAsync(exporting, {instanceOf: CkptopError, code: 'cancelled', name: 'AbortError'});
	t.deepEqual(fs.readdirSync(cwd), ['w.safetensors']);
	await t.throwsAsync(list(cwd, {signal: controller.signal}), {code: 'cancelled'});
});

test('an async callback that rejects ends the call', async t => {
	const cause = new Error('The upload failed.');
	const watching = watch(runWith(t, 100).root, {
		memoryFloor: 0,
		async onEvent() {
			throw cause;
		},
	});
	const error = await t.throwsAsync(watching, {code: 'unexpected'});
	t.is(error.cause, cause);
});

test('watch gives events until it is aborted', async t => {
	const controller = new AbortController();
	const events = [];
	await watch(runWith(t, 100).root, {
		memoryFloor: 0,
		signal: controller.signal,
		onEvent(event) {
			events.push(event);
			if (event.status === 'ok') {
				controller.abort();
			}
		},
	});
	t.like(events.find(({status}) => status === 'ok'), {event: 'checkpoint', step: 100});
});

test('it prints nothing, and leaves signals, the exit status and the environment alone', t => {
	const script = `
		import assert from 'node:assert';
		import {diff, exportModel} from '${import.meta.resolve('#source/index.js')}';
		const before = {...process.env};
		const onProgress = () => assert.equal(process.listenerCount('SIGINT') + process.listenerCount('SIGTERM'), 0);
		await exportModel('w.safetensors', 'out', {onProgress, dtype: 'float16', memoryFloor: 0, signRequest: false});
		assert.equal((await diff('w.safetensors', 'out')).equal, false);
		await assert.rejects(diff('absent', 'out'));
		assert.deepEqual({...process.env}, before);`;
	const cwd = modelIn(t);
	fs.writeFileSync(path.join(cwd, 'script.mjs'), script);
	t.is(execFileSync('sh', ['-c', '"$0" script.mjs 2>&1', process.execPath], {cwd, encoding: 'utf8'}), '');
});

test('command lines run at once, each with its own directory, variables and streams', async t => {
	const run = async floor => {
		let text = '';
		const stream = {
			write(chunk) {
				text += chunk;
			},
		};
		const [cwd, state] = [modelIn(t), makeTree(t)];
		const env = {CKPTOP_MEMORY_FLOOR: floor, XDG_STATE_HOME: state};
		const host = {stdout: stream, stderr: {write: () => undefined}, cwd, env};
		const status = await runCommandLine(['export', 'w.safetensors', 'out'], host);
		return [status, JSON.parse(text || '{}').dst === path.join(cwd, 'out'), fs.readdirSync(state)];
	};

	t.deepEqual(await Promise.all([run('0'), run('1000PB')]), [[0, true, ['ckptop']], [1, false, ['ckptop']]]);
});

test('a mention is spelt as a flag in a message, and not in a user\'s name', async t => {
	const name = '`{overwrite}`';
	const cwd = makeTree(t, {'w.safetensors': safetensors({[name]: f32([1], [1])})});
	const {dst} = await ckptopJson(['export', 'w.safetensors', name], {cwd});
	t.is(dst, path.join(cwd, name));
	const {weights} = await ckptopJson(['inspect', dst, '--tensors']);
	t.deepEqual(Object.keys(weights), [name]);
	await ckptopJson(['export', 'w.safetensors', 'out'], {cwd});
	const {message} = await ckptopJson(['export', 'w.safetensors', 'out'], {cwd, code: 1});
	t.regex(message, / --overwrite /);
});
