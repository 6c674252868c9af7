import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {snapshot} from '../helpers/scratch.js';
import {
	inTurn, refusal, run, succeed, verdictOf,
} from './helpers/in-process.js';
import {failWith} from './helpers/intercept.js';
import {editJson, sample} from './helpers/samples.js';
import {isStaging, setScene} from './helpers/scene.js';

/** Runs a command that can do nothing more from the first operation that `isFatal` picks. */
async function crash(root, words, isFatal) {
	let isDead = false;
	return refusal(words, {
		root,
		hook(operation) {
			isDead ||= isFatal(operation);
			return isDead ? failWith('EIO', operation) : operation.proceed();
		},
	});
}

const isPlacing = ({name, file}) => name === 'rename' && /\/output(?:\/|$)/.test(file);
const isPlacingRank1 = operation => isPlacing(operation) && operation.file.endsWith('001.pt');

/** An overwrite that was cut off between its two renames. */
async function interrupted(t, writer, isFatal = isPlacing) {
	const scene = await setScene(t, writer);
	scene.reset('old');
	const old = snapshot(scene.parent);
	const said = await crash(scene.home, [...scene.words, '--overwrite'], isFatal);
	return {
		...scene, old, said, staging: path.join(scene.parent, scene.leftovers()[0]),
	};
}

test.serial('an overwrite that cannot undo itself says where the old result is', async t => {
	const {said, staging} = await interrupted(t, 'export');
	t.true(said.includes(`Leave ${staging} as it is`));
});

test.serial('a reader that misses the destination says where it went', async t => {
	const {out, staging} = await interrupted(t, 'export');
	const said = await refusal(['verify', out]);
	t.regex(said, /interrupted --overwrite/);
	t.true(said.includes(staging));
});

test.serial('a dry run recovers nothing', async t => {
	const scene = await interrupted(t, 'export');
	const before = snapshot(scene.parent);
	await succeed([...scene.words, '--dry-run']);
	t.deepEqual(snapshot(scene.parent), before);
});

test.serial('a recovery that is itself cut off, at any point, is finished by the run after', async t => {
	const scene = await setScene(t, 'redist');
	const recoverUntil = async target => {
		scene.reset('old');
		await crash(scene.home, [...scene.words, '--overwrite'], isPlacingRank1);
		let changes = 0;
		await crash(scene.home, scene.words, ({isChange}) => isChange && changes++ === target);
		await scene.assertRecovers('old', `change ${target}`);
		t.is(scene.state(), 'old');
		return changes > target ? recoverUntil(target + 1) : target;
	};

	t.true(await recoverUntil(0) > 5);
});

test.serial('a writer to a neighbouring destination recovers it too', async t => {
	const {source, parent, old} = await interrupted(t, 'export');
	const {warnings} = await succeed(['export', source, path.join(parent, 'other')]);
	t.regex(warnings[0], /^Put back/);
	fs.rmSync(path.join(parent, 'other'), {recursive: true});
	t.deepEqual(snapshot(parent), old);
});

test.serial('a copy of the directory is recovered in place, and the original is not touched', async t => {
	const {source, home, parent, old} = await interrupted(t, 'redist', isPlacingRank1);
	const original = snapshot(parent);
	const copy = path.join(home, 'copy');
	fs.cpSync(parent, copy, {recursive: true});
	await succeed(['redist', source, path.join(copy, 'other'), '--new-world-size', 1]);
	t.deepEqual(snapshot(parent), original);
	t.deepEqual(Object.values(old).filter(digest => !Object.values(snapshot(copy)).includes(digest)), []);
});

test.serial('what was put at the destination after the crash is kept, and so is the old result', async t => {
	const {words, out} = await interrupted(t, 'redist', isPlacingRank1);
	const file = path.join(out, 'train_dataloader_dprank000.pt');
	fs.writeFileSync(file, 'made by hand');
	t.regex(await refusal(words), /Put back .*000\.pt\.recovered-\d+/);
	t.is(fs.readFileSync(file, 'utf8'), 'made by hand');
});

test.serial('the only step of a run is put back, although the run no longer looks like one', async t => {
	const {home, source} = sample(t, 'sharded');
	const step = path.join(home, 'out/run/micro_2');
	// A save from which a run can resume is never replaced, so this is a trainer's save of only weights.
	await succeed(['reshard', source, step, '--world-size', 3, '--drop-optimizer']);
	editJson(path.join(step, 'manifest.json'), manifest => delete manifest.resharded_from);
	const old = snapshot(step);
	const words = ['reshard', source, step, '--world-size', 2];
	await crash(home, [...words, '--overwrite'], isPlacing);
	t.deepEqual(fs.readdirSync(path.dirname(step)), []);
	t.regex(await refusal(words), /Put back/);
	t.deepEqual(snapshot(step), old);
});

test.serial('a staging directory is cleared although the destination\'s parent was made after it', async t => {
	const {home, source} = sample(t, 'hf-index');
	const words = ['export', source, path.join(home, 'out/new/result')];
	await crash(home, words, isPlacing);
	await succeed(words);
	t.deepEqual(Object.keys(snapshot(home)).filter(name => isStaging(name)), []);
});

const journalFlaws = {
	'is cut short': file => fs.truncateSync(file, 20),
	'is from a newer version': file => editJson(file, journal => Object.assign(journal, {version: 2})),
	'leads out of its directory'(file) {
		editJson(file, ({placements}) => Object.assign(placements[0], {target: '../in/stolen'}));
	},
};

for (const [flaw, spoil] of Object.entries(journalFlaws)) {
	test.serial(`a journal that ${flaw} is not followed, and the old result beside it is kept`, async t => {
		const {staging, words, parent, old, assertInputsUntouched} = await interrupted(t, 'to-safetensors');
		spoil(path.join(staging, 'commit.json'));
		t.regex(await refusal(words), /commit\.json is damaged, or from a newer ckptop/);
		t.regex(await refusal(words), /left alone/);
		t.true(Object.values(snapshot(parent)).includes(old['result.safetensors']));
		assertInputsUntouched();
	});
}

test.serial('another user\'s staging directory is neither followed nor removed', async t => {
	const {home, source, staging, parent} = await interrupted(t, 'export');
	const before = snapshot(staging);
	const hook = ({name, file, proceed}) => {
		const result = proceed();
		return name === 'stat' && file === staging ? {...result, disk: {...result.disk, owner: 54_321}} : result;
	};

	const {code} = await run(['export', source, path.join(parent, 'other')], {root: home, hook});
	t.is(code, 0);
	t.deepEqual(snapshot(staging), before);
});

test.serial('another host\'s lock holds until it has been silent for ten minutes', async t => {
	const {staging, words} = await interrupted(t, 'export');
	const remote = staging.replace(/[\da-f]{12}(?=-\d+-[\da-f]+$)/, '0'.repeat(12));
	fs.renameSync(staging, remote);
	t.regex(await refusal(words), /on another host\) is writing/);
	fs.utimesSync(remote, new Date(), new Date(Date.now() - 601_000));
	t.regex(await refusal(words), /Put back/);
});

test.serial('unfinished output never passes for a checkpoint, however it is reached', async t => {
	const {staging, parent} = await interrupted(t, 'average');
	const places = [parent, staging, path.join(staging, 'output'), path.join(staging, 'output/model.safetensors')];
	const verdicts = await inTurn(places, verdictOf);
	t.deepEqual(verdicts.map(({status}) => status), places.map(() => 'refused'));
	t.regex(verdicts[2].message, /unfinished output/);
});

test.serial('output that is removed before the commit is not put in place', async t => {
	const scene = await setScene(t, 'reshard of sharded');
	scene.reset('old');
	const said = await refusal([...scene.words, '--overwrite'], {
		root: scene.home,
		hook({name, file, proceed}) {
			if (name === 'write' && file.endsWith('manifest.json')) {
				fs.rmSync(path.join(path.dirname(file), 'weights_rank0.safetensors'));
			}

			return proceed();
		},
	});
	t.regex(said, /weights_rank0\.safetensors was changed or removed/);
	t.is(scene.state(), 'old');
});
