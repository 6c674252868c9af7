import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {snapshot} from '../helpers/scratch.js';
import {writeTree} from '../helpers/tree.js';
import {refusal, run} from './helpers/in-process.js';
import {failWith} from './helpers/intercept.js';
import {setScene, writers} from './helpers/scene.js';

const failing = (scene, code, picks) => ({root: scene.home, hook: operation => picks(operation) ? failWith(code, operation) : operation.proceed()});

for (const code of ['EINVAL', 'ENOTSUP', 'ENOSYS']) {
	test.serial(`a filesystem that answers fsync with ${code} is tolerated`, async t => {
		const scene = await setScene(t, 'reshard of sharded');
		t.like(await run(scene.words, failing(scene, code, ({name}) => name.endsWith('sync'))), {code: 0});
		t.is(scene.state(), 'new');
	});
}

const isSeeking = ({name, file, parameters}) => name === 'write' && parameters[4] !== fs.statSync(file).size;
const isReopening = ({name, parameters}) => name === 'open' && parameters[1] === 'r+';

for (const [kind, ability, strike] of [
	['has no rename', 'rename', operation => operation.name === 'rename' ? failWith('ENOSYS', operation) : operation.proceed()],
	['renames only files', 'rename', operation => operation.name === 'rename' && fs.statSync(operation.file).isDirectory() ? failWith('EXDEV', operation) : operation.proceed()],
	['takes only writes in order', 'writes at an offset', operation => isSeeking(operation) ? failWith('EINVAL', operation) : operation.proceed()],
	['cannot reopen a file', 'writes at an offset', operation => isReopening(operation) ? failWith('EPERM', operation) : operation.proceed()],
	['silently appends every write', 'writes at an offset', ({name, file, parameters, proceed}) => proceed(name === 'write' ? parameters.with(4, fs.statSync(file).size) : parameters)],
]) {
	test.serial(`a filesystem that ${kind} is refused by name, before any output is written`, async t => {
		const scene = await setScene(t, 'export');
		const touched = [];
		scene.reset('old');
		const said = await refusal([...scene.words, '--overwrite'], {
			root: scene.home,
			hook(operation) {
				touched.push(operation.file);
				return strike(operation);
			},
		});
		t.regex(said, new RegExp(`does not support ${ability}`));
		t.deepEqual(touched.filter(file => file.includes('/output')), []);
		t.is(scene.state(), 'old');
		t.deepEqual(scene.leftovers(), []);
	});
}

for (const [code, reason] of [['EROFS', /read-only/], ['EACCES', /permission denied/], ['EDQUOT', /quota/]]) {
	test.serial(`a destination that answers ${code} is refused with that reason`, async t => {
		const scene = await setScene(t, 'export');
		t.regex(await refusal(scene.words, failing(scene, code, ({isChange}) => isChange)), reason);
		t.deepEqual(fs.readdirSync(scene.parent), []);
	});
}

test.serial('a filesystem that takes one byte at a time gives the same result', async t => {
	const scene = await setScene(t, 'consolidate');
	await run(scene.words, {root: scene.home, hook: ({name, parameters, proceed}) => proceed(['read', 'write'].includes(name) ? parameters.with(3, 1) : parameters)});
	t.is(scene.state(), 'new');
});

test.serial('a filesystem that takes no bytes at all is an error, not an endless loop', async t => {
	const scene = await setScene(t, 'export');
	t.regex(await refusal(scene.words, {root: scene.home, hook: ({name, file, proceed}) => name === 'write' && file.includes('/output') ? 0 : proceed()}), /accepts no more bytes/);
	t.deepEqual(fs.readdirSync(scene.parent), []);
});

test.serial('what appears at the destination during a job is not replaced', async t => {
	const scene = await setScene(t, 'export');
	const said = await refusal([...scene.words, '--overwrite'], {
		root: scene.home,
		hook({name, file, proceed}) {
			writeTree(scene.out, name === 'write' && file.includes('/output') ? {'notes.txt': 'mine'} : {});
			return proceed();
		},
	});
	t.regex(said, /is not one checkpoint or export/);
	t.deepEqual(Object.keys(snapshot(scene.parent)), ['result/notes.txt']);
});

// A power cut loses whatever has not been flushed, so the order of the flushes is what makes a commit safe.
for (const writer of Object.keys(writers)) {
	test.serial(`${writer} flushes its output and journal before it moves the old result, and the move before it deletes that`, async t => {
		const scene = await setScene(t, writer);
		const unflushed = new Set();
		const moments = [];
		scene.reset('old');
		await run([...scene.words, '--overwrite'], {
			root: scene.home,
			hook({name, file, parameters, isChange, proceed}) {
				if ((name === 'rename' && parameters[1].endsWith('old-0')) || (name === 'rm' && /staging-[^/]+$/.test(file))) {
					moments.push([...unflushed]);
				}

				if (name.endsWith('sync')) {
					unflushed.delete(file);
				} else if (name === 'rename' && !/(?:old-\d+|probed|done)$/.test(parameters[1])) {
					unflushed.add(path.dirname(parameters[1]));
				} else if (isChange && /\/(?:output\/|commit)/.test(file) && ['open', 'write'].includes(name)) {
					unflushed.add(file).add(path.dirname(file));
				}

				return proceed();
			},
		});
		t.deepEqual(moments, [[], []]);
	});
}
