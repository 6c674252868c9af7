import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {snapshot} from '../helpers/scratch.js';
import {writeTree} from '../helpers/tree.js';
import {refusal, run} from './helpers/in-process.js';
import {failWith, shortened} from './helpers/intercept.js';
import {setScene, writers} from './helpers/scene.js';

function failing(scene, code, picks) {
	return {root: scene.home, hook: operation => picks(operation) ? failWith(code, operation) : operation.proceed()};
}

for (const code of ['EINVAL', 'ENOTSUP', 'ENOSYS']) {
	test.serial(`a filesystem that answers fsync with ${code} is tolerated`, async t => {
		const scene = await setScene(t, 'reshard of sharded');
		t.like(await run(scene.words, failing(scene, code, ({name}) => name === 'sync')), {code: 0});
		t.is(scene.state(), 'new');
	});
}

const isRename = ({name}) => name === 'rename';
const isDirectoryRename = ({name, file}) => name === 'rename' && fs.statSync(file).isDirectory();
const isSeeking = ({name, file, parameters}) => name === 'write' && parameters[1] !== fs.statSync(file).size;
const isReopening = ({name, parameters}) => name === 'open' && parameters[1] === 'update';
const answering = (code, picks) => operation => picks(operation) ? failWith(code, operation) : operation.proceed();

function appending({name, file, parameters, proceed}) {
	return proceed(name === 'write' ? [parameters[0], fs.statSync(file).size] : parameters);
}

for (const [kind, ability, strike] of [
	['has no rename', 'rename', answering('ENOSYS', isRename)],
	['renames only files', 'rename', answering('EXDEV', isDirectoryRename)],
	['takes only writes in order', 'writes at an offset', answering('EINVAL', isSeeking)],
	['cannot reopen a file', 'writes at an offset', answering('EPERM', isReopening)],
	['silently appends every write', 'writes at an offset', appending],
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
	const movesBytes = ({name}) => name === 'read' || name === 'write';
	const hook = operation => movesBytes(operation) ? shortened(operation, 1) : operation.proceed();
	await run(scene.words, {root: scene.home, hook});
	t.is(scene.state(), 'new');
});

test.serial('a filesystem that takes no bytes at all is an error, not an endless loop', async t => {
	const scene = await setScene(t, 'export');
	const hook = ({name, file, proceed}) => name === 'write' && file.includes('/output') ? 0 : proceed();
	t.regex(await refusal(scene.words, {root: scene.home, hook}), /accepts no more bytes/);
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
	test.serial(`${writer} flushes all before it moves the old result, and again before it deletes it`, async t => {
		const scene = await setScene(t, writer);
		const unflushed = new Set();
		const moments = [];
		scene.reset('old');
		await run([...scene.words, '--overwrite'], {
			root: scene.home,
			hook({name, file, parameters, isChange, proceed}) {
				const movesOldResult = name === 'rename' && parameters[1].endsWith('old-0');
				if (movesOldResult || (name === 'remove' && /staging-[^/]+$/.test(file))) {
					moments.push([...unflushed]);
				}

				if (name === 'sync') {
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
