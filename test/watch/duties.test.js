// Each kind of duty, through `watch --once`. What a kill or a second watcher does to them is in restarts.test.js.
import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {writeTrainerSave} from '../helpers/runs.js';
import {f32} from '../helpers/safetensors.js';
import {backdate, makeRun, readFloats, runWith, writeSave} from '../helpers/saves.js';
import {ckptop, ckptopJson} from '../helpers/watcher.js';
import {linesOf, namesIn, ownCommand, watchOnce} from './helpers/duties.js';

test('every save is exported and given each hook, oldest first, and once', async t => {
	const run = runWith(t, 100, 200, [300, {fault: 'flip'}], 400, 500);
	const [exports, log] = ['exports', 'log'].map(name => path.join(run.home, name));
	const logged = `$CKPTOP_STEP $(basename $CKPTOP_EXPORT) >> '${log}'`;
	const hooks = ['a', 'b'].flatMap(hook => ['--on-ok', `echo ${hook} ${logged}`]);
	const notForExport = ['--metric', 'loss', '--kept-dir', path.join(run.home, 'kept')];
	const flags = ['--auto-export', exports, '--max-shard-size', '1MB', ...notForExport, ...hooks];
	const expected = [100, 200, 400, 500].flatMap(step => [`a ${step} micro_${step}`, `b ${step} micro_${step}`]);

	t.like(await watchOnce(run, ...flags), {code: 0, alertKinds: ['corrupt']});
	t.deepEqual(namesIn(exports), ['micro_100', 'micro_200', 'micro_400', 'micro_500']);
	t.like(await watchOnce(run, ...flags), {code: 0, jobs: []});
	t.deepEqual(linesOf(log), expected);
	t.is(fs.statSync(path.join(run.root, 'micro_100/manifest.json')).nlink, 1);
});

test('a hook that fails keeps its save from prune, and is run again only if asked', async t => {
	const run = runWith(t, 100, 200);
	const mended = path.join(run.home, 'mended');
	const hook = `echo said $CKPTOP_STEP; [ $CKPTOP_STEP = 200 ] || [ -e '${mended}' ]`;
	const flags = ['--on-ok', hook, '--prune', '--keep-last', 1];
	const first = await watchOnce(run, ...flags);
	t.like(first, {code: 1, error: {code: 'duties-failed', owed: [{duty: 'hook', name: 'micro_100'}]}});
	t.like(first.jobs.find(({state}) => state === 'failed'), {kind: 'hook', output: 'said 100\n'});
	const {kept} = await ckptopJson(run, 'prune', run.root, '--keep-last', 1, '--yes');
	t.like(kept, [{name: 'micro_100', reason: 'its hook has failed, and is still owed'}]);

	fs.writeFileSync(mended, '');
	t.like(await watchOnce(run, ...flags), {code: 1});
	backdate(writeSave(run.root, 300));
	t.like(await watchOnce(run, ...flags, '--retry-failed'), {code: 0});
	t.deepEqual(namesIn(run.root), ['micro_300']);
});

test('a mended hook takes the place of the one that failed', async t => {
	const run = runWith(t, 100);
	t.like(await watchOnce(run, '--on-ok', 'exit 3'), {code: 1});
	t.like(await watchOnce(run), {code: 0, alertKinds: ['skipped']});
	t.like(await watchOnce(run, '--on-ok', 'true'), {code: 0, alertKinds: ['skipped']});
	t.like(await watchOnce(run), {code: 0, alertKinds: []});
});

test('a hook can read, score and pin a save that the trainer has rotated away', async t => {
	const run = runWith(t, 100);
	const hook = `set -e; rm -r "$CKPTOP_RUN/$CKPTOP_NAME"
		${ownCommand} metric "$CKPTOP_PATH" accuracy=0.5; ${ownCommand} pin "$CKPTOP_PATH"`;
	t.like(await watchOnce(run, '--on-ok', hook), {code: 0, alertKinds: []});
	t.false(fs.existsSync(`${run.root}-held`));

	t.like(await ckptopJson(run, 'metric', path.join(run.root, 'micro_100'), 'f1=0.25'), {name: 'micro_100'});
	const listed = await ckptopJson(run, 'list', run.root, '--pins');
	t.like(listed, [{name: 'micro_100', status: 'ok', metrics: {accuracy: 0.5, f1: 0.25}}]);
	t.like(await ckptop(run, 'metric', path.join(run.root, 'micro_200'), 'f1=0.25'), {code: 1});
});

test('what a hook writes at its path is kept, and the path still leads to the save afterwards', async t => {
	const run = runWith(t, 100, 200);
	const log = path.join(run.home, 'log');
	const hook = `echo $CKPTOP_STEP > "$CKPTOP_PATH/eval.txt"
		echo "$CKPTOP_PATH" >> '${log}'; rm -rf "$CKPTOP_RUN/micro_100"`;
	t.like(await watchOnce(run, '--on-ok', hook), {code: 0});
	t.deepEqual(linesOf(path.join(run.root, 'micro_200/eval.txt')), ['200']);
	t.is(fs.realpathSync(linesOf(log)[1]), fs.realpathSync(path.join(run.root, 'micro_200')));
	const rest = namesIn(`${run.root}-held`).find(name => name.startsWith('micro_100-results-'));
	const left = fs.readdirSync(path.join(`${run.root}-held`, rest), {recursive: true});
	t.deepEqual(left, ['micro_100', 'micro_100/eval.txt']);
});

test('a file that is overwritten in place is held as a copy, with the config beside it', async t => {
	const run = makeRun(t);
	const [save, seen] = [path.join(run.root, 'last.safetensors'), path.join(run.home, 'seen')];
	fs.copyFileSync(path.join(writeTrainerSave(run.home, 100), 'model.safetensors'), save);
	fs.writeFileSync(path.join(run.root, 'config.json'), '{"model_type": "toy"}');
	const before = fs.readFileSync(backdate(save));
	const hook = `mkdir '${seen}' || exit 0; : > '${save}'
		cp "$CKPTOP_PATH" "$(dirname "$CKPTOP_PATH")/config.json" '${seen}'`;
	await watchOnce(run, '--on-ok', hook);
	t.deepEqual(namesIn(seen), ['config.json', 'last.safetensors']);
	t.deepEqual(fs.readFileSync(path.join(seen, 'last.safetensors')), before);
});

test('milestones are pinned, and prune frees them once their pins are whole', async t => {
	const run = runWith(t, 100, 200, 300, 400, 500);
	const flags = ['--pin-every', 200, '--prune', '--keep-last', 1, '--free-pinned'];
	t.like(await watchOnce(run, ...flags), {code: 0, alertKinds: []});
	t.deepEqual(namesIn(`${run.root}-kept`), ['micro_200', 'micro_400']);
	t.deepEqual(namesIn(run.root), ['micro_500']);
});

test('the best save is pinned, and a beaten one is released unless it was pinned for good', async t => {
	const run = makeRun(t);
	const flags = ['--pin-best', 1];
	const save = (step, loss) => writeTrainerSave(run.root, step, {logged: {eval_loss: loss}, age: 3600 - step});
	const kept = () => namesIn(`${run.root}-kept`);
	save(100, 3);
	save(200, 4);
	t.like(await watchOnce(run, ...flags), {code: 0});
	t.deepEqual(kept(), ['checkpoint-100']);

	fs.rmSync(path.join(run.root, 'checkpoint-100'), {recursive: true});
	save(300, 3.5);
	const better = save(400, 2);
	t.like(await watchOnce(run, ...flags), {code: 0});
	t.deepEqual(kept(), ['checkpoint-400']);

	await ckptopJson(run, 'pin', better);
	save(500, 1);
	t.like(await watchOnce(run, ...flags), {code: 0});
	t.deepEqual(kept(), ['checkpoint-400', 'checkpoint-500']);
});

test('the last good save is pinned after a NaN, even once the trainer has rotated it away', async t => {
	const run = runWith(t, 100, 200);
	t.like(await watchOnce(run, '--pin-on-trouble'), {code: 0, jobs: []});
	backdate(writeSave(run.root, 300, {fault: 'nan'}));
	for (const name of ['micro_100', 'micro_200']) {
		fs.rmSync(path.join(run.root, name), {recursive: true});
	}

	t.like(await watchOnce(run, '--pin-on-trouble'), {code: 0});
	t.deepEqual(namesIn(`${run.root}-kept`), ['micro_200']);
});

test('the average is of more saves than the trainer keeps, and replaces only itself', async t => {
	const run = makeRun(t);
	const average = path.join(run.home, 'average');
	const flags = ['--average-last', 3, '--dtype', 'float32', '--auto-average'];
	const save = step => writeTrainerSave(run.root, step, {tensors: {weight: f32([1], [step])}, age: 3600 - step});
	const [first, second] = [100, 103, 106].map(step => save(step));
	t.like(await watchOnce(run, ...flags, average), {code: 0});
	t.deepEqual(readFloats(path.join(average, 'model.safetensors')), {weight: [103]});

	save(112);
	fs.rmSync(first, {recursive: true});
	fs.rmSync(second, {recursive: true});
	t.like(await watchOnce(run, ...flags, average), {code: 0});
	t.deepEqual(readFloats(path.join(average, 'model.safetensors')), {weight: [107]});
	t.is(namesIn(`${run.root}-held`).length, 3);

	const another = path.join(run.home, 'another');
	fs.cpSync(average, another, {recursive: true});
	const {error} = await watchOnce(run, ...flags, another);
	t.regex(error.failures[0], /already exists, and is not known as this run's average/);
});

test('a hold that costs too much is released with an alert, and so is the duty that this loses', async t => {
	const run = runWith(t, 100, 200);
	const blocked = path.join(run.home, 'blocked');
	fs.writeFileSync(blocked, '');
	t.like(await watchOnce(run, '--auto-export', blocked), {code: 1});
	fs.rmSync(path.join(run.root, 'micro_100'), {recursive: true});
	fs.rmSync(blocked);

	const {code, alerts} = await watchOnce(run, '--auto-export', blocked, '--max-held', 1);
	t.is(code, 1);
	t.deepEqual(alerts.map(({message}) => message).toSorted(), [
		'micro_100 was gone before its export',
		'the hold on micro_100 was released, to stay within --max-held',
	]);
	t.deepEqual(namesIn(blocked), ['micro_200']);
	t.false(fs.existsSync(`${run.root}-held`));
});

test('holds give way on a disk that has no room for the trainer\'s next saves', async t => {
	const run = runWith(t, 100);
	await watchOnce(run, '--pin-on-trouble');
	t.is(namesIn(`${run.root}-held`).length, 1);

	const {statfs} = fs.promises;
	t.teardown(() => Object.assign(fs.promises, {statfs}));
	fs.promises.statfs = async target => ({...await statfs(target), bavail: 0});
	const {alerts} = await watchOnce(run, '--pin-on-trouble');
	t.true(alerts.some(({kind, message}) => kind === 'hold' && message.includes('micro_100 was released')));
	t.false(fs.existsSync(`${run.root}-held`));
	t.deepEqual(namesIn(run.root), ['micro_100']);
});

test('a state directory that is named is open to its group, whatever the umask', async t => {
	const run = runWith(t, 100);
	const state = path.join(run.home, 'team');
	t.like(await watchOnce(run, '--state-dir', state, '--on-ok', 'true'), {code: 0});
	const entries = ['', ...fs.readdirSync(state, {recursive: true})].map(name => fs.statSync(path.join(state, name)));
	t.deepEqual(new Set(entries.map(stats => (stats.mode & 0o7777).toString(8))), new Set(['2770', '660']));
});

test('duties are done even if the state directory cannot be written', async t => {
	const run = runWith(t, 100);
	const [state, log] = ['file', 'log'].map(name => path.join(run.home, name));
	fs.writeFileSync(state, '');
	const {alerts} = await watchOnce(run, '--state-dir', state, '--on-ok', `echo $CKPTOP_STEP >> '${log}'`);
	t.deepEqual(linesOf(log), ['100']);
	t.regex(alerts[0].message, /^duties cannot be recorded/);
});
