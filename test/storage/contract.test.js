// What every back end must do. A new back end is one more entry in `backEnds`.
import {Buffer} from 'node:buffer';
import {randomBytes} from 'node:crypto';
import test from 'ava';
import {makeTree, writeTree} from '../helpers/tree.js';
import {startBucket} from './helpers/bucket.js';
import {
	entriesInAsync, readFileAsync, realPathAsync, removeAsync, removeEmptyDirectory, removeFile, statAsync, unlessGone,
} from '#source/storage/async-files.js';
import {
	describeFile, entriesIn, exists, expectReads, listDirectory, makeDirectory, namesIn, nearestExisting, readFile,
	realPath, refresh, remove, requireUnchanged, statOf, sync, writeFile,
} from '#source/storage/files.js';
import {createStaging} from '#source/storage/local/staging.js';
import {dirname, join} from '#source/storage/location.js';
import {withOpenFile} from '#source/storage/open-file.js';
import {beginInBucket} from '#source/storage/s3/transaction.js';

const bucket = await startBucket();

/** `put` stores files as another program would. `begin` begins a transaction for `{staged, target, size}` files. */
const backEnds = {
	disk: {
		newRoot: t => makeTree(t),
		put: writeTree,
		begin: destination => createStaging(dirname(destination), destination),
	},
	bucket: {
		newRoot: bucket.newUrl,
		put: bucket.put,
		begin: (url, files) => beginInBucket({url, isFile: false}, files),
	},
};

function contract(title, files, check) {
	for (const [name, backEnd] of Object.entries(backEnds)) {
		test.serial(`${name}: ${title}`, async t => {
			const root = backEnd.newRoot(t);
			await backEnd.put(root, files);
			await check(t, (...names) => join(root, ...names), backEnd);
		});
	}
}

const byName = entries => entries.toSorted((a, b) => a.name < b.name ? -1 : 1);

function readRange(path, position, length) {
	const target = Buffer.alloc(length);
	withOpenFile(path, 'read', file => file.read(target, position));
	return target;
}

const tree = {'a.txt': 'alpha', 'step_1/b': '', 'step_1/deep/c': 'c', 'step_10/d': 'd', '.DS_Store': ''};

contract('a stat tells files, directories and nothing apart', tree, async (t, at) => {
	t.like(statOf(at('a.txt')), {kind: 'file', size: 5});
	t.like(statOf(at('step_1/b')), {kind: 'file', size: 0});
	t.like(statOf(at('step_1/deep')), {kind: 'directory'});
	t.true(Math.abs(statOf(at('a.txt')).modifiedAt - Date.now()) < 600_000);
	t.deepEqual(['step', 'a', 'a.txt/below', 'step_1/d'].filter(name => exists(at(name))), []);
	t.deepEqual(await statAsync(at('a.txt')), statOf(at('a.txt')));
	t.is(await statAsync(at('absent')), undefined);
	t.not(statOf(at('a.txt')).identity, statOf(at('step_1/b')).identity);
});

contract('a file has one version, whether or not its directory was listed first', tree, (t, at) => {
	const alone = describeFile(at('a.txt'));
	refresh(at());
	entriesIn(at());
	t.deepEqual(describeFile(at('a.txt')), alone);
});

contract('a listing has the children and their kinds', tree, async (t, at) => {
	const expected = [{name: 'b', kind: 'file'}, {name: 'deep', kind: 'directory'}];
	t.deepEqual(byName(entriesIn(at('step_1'))), expected);
	t.deepEqual(byName(await entriesInAsync(at('step_1'))), expected);
	t.deepEqual(listDirectory(at()), ['a.txt', 'step_1', 'step_10']);
	t.throws(() => entriesIn(at('absent')), {code: 'ENOENT'});
	t.throws(() => entriesIn(at('a.txt')), {code: 'ENOTDIR'});
	t.deepEqual(namesIn(at('absent')), []);
	t.is(await unlessGone(entriesInAsync(at('absent'))), undefined);
});

const oddNames = ['a b+c', '100%', 'a%2Fb', 'é模型😀', 'q?x=1&y#z', '<a>&amp;"\'', '(1)*!', ' edge ', '007'];

contract('any name survives', Object.fromEntries(oddNames.map(name => [`${name}/${name}`, name])), (t, at) => {
	t.deepEqual(oddNames.map(name => readFile(at(name, name)).toString()), oddNames);
	t.deepEqual(oddNames.flatMap(name => listDirectory(at(name))), oddNames);
	t.deepEqual(listDirectory(at()), oddNames.toSorted());
});

contract('a path that does not exist yet has a real path', tree, async (t, at) => {
	t.is(nearestExisting(at('step_1/new/newer')), at('step_1'));
	t.is(realPath(at('step_1/new/newer')), at('step_1/new/newer'));
	t.is(await realPathAsync(at('step_1/new/newer')), at('step_1/new/newer'));
});

const large = randomBytes(11 * (2 ** 20));

contract('a read gives its very range, announced or not', {large}, (t, at) => {
	const {length: size} = large;
	const ranges = [[0, 8], [size - 22, 22], [65_530, 12], [3, size - 3], [5_000_000, 3_000_000], [1, 1]];
	const wrongRanges = () => ranges.filter(([offset, length]) =>
		!readRange(at('large'), offset, length).equals(large.subarray(offset, offset + length)));
	t.deepEqual(wrongRanges(), []);
	expectReads(ranges.map(([offset, length], from) => ({path: at('large'), offset, length, from, until: from + 1})));
	t.deepEqual(wrongRanges(), []);
	t.throws(() => readRange(at('large'), large.length - 1, 2), {code: 'ECHANGED'});
	t.throws(() => readRange(at('absent'), 0, 1), {code: 'ENOENT'});
});

contract('a file that is rewritten at the same size has a new version', {}, async (t, at, {put}) => {
	await put(at(), {file: 'old'});
	const before = describeFile(at('file'));
	t.is(readRange(at('file'), 0, 3).toString(), 'old');
	t.notThrows(() => requireUnchanged([before]));
	await put(at(), {file: 'new'});
	t.throws(() => requireUnchanged([before]), {code: 'ECHANGED'});
	t.is(readRange(at('file'), 0, 3).toString(), 'new');
	t.is(String(await readFileAsync(at('file'))), 'new');
});

contract('a small file is written, and `create-new` replaces nothing', tree, async (t, at) => {
	t.false(exists(at('new/record')));
	makeDirectory(at('new'));
	writeFile(at('new/record'), 'first', 'create-new');
	await sync(at('new/record'));
	t.throws(() => writeFile(at('new/record'), 'second', 'create-new'), {code: 'EEXIST'});
	t.is(readFile(at('new/record')).toString(), 'first');
	writeFile(at('new/record'), 'third');
	t.is(readFile(at('new/record')).toString(), 'third');
});

contract('a removal takes what it names, and nothing whose name begins alike', tree, async (t, at) => {
	await t.throwsAsync(removeEmptyDirectory(at('step_1/deep')), {code: 'ENOTEMPTY'});
	await removeFile(at('step_1/deep/c'));
	await removeEmptyDirectory(at('step_1/deep'));
	t.deepEqual(listDirectory(at('step_1')), ['b']);
	remove(at('step_1'));
	await removeAsync(at('a.txt'));
	remove(at('absent'));
	t.deepEqual(listDirectory(at()), ['step_10']);
});

async function stage(begin, destination, contents) {
	const files = Object.entries(contents)
		.map(([name, {length}]) => ({staged: name, target: join(destination, name), size: length}));
	const transaction = await begin(destination, files);
	for (const [name, data] of Object.entries(contents)) {
		const file = join(transaction.path, name);
		writeFile(file, data.subarray(0, 3));
		withOpenFile(file, 'update', opened => opened.write(data.subarray(3), 3));
	}

	return {transaction, files};
}

contract('a transaction shows nothing before its commit, and everything after', tree, async (t, at, {begin}) => {
	const contents = {large, empty: Buffer.alloc(0), small: Buffer.from('small')};
	const {transaction, files} = await stage(begin, at('out'), contents);
	refresh(at());
	t.deepEqual(namesIn(at('out')), []);
	await transaction.commit(files);
	transaction.discard();
	t.deepEqual(entriesIn(at('out')).map(({name}) => name).toSorted(), ['empty', 'large', 'small']);
	t.deepEqual(Object.entries(contents).filter(([name, data]) => !readFile(at('out', name)).equals(data)), []);
});

contract('a transaction locks its destination, and leaves nothing if discarded', tree, async (t, at, {begin}) => {
	const before = entriesIn(at());
	const {transaction} = await stage(begin, at('out'), {small: Buffer.from('small')});
	await t.throwsAsync(async () => begin(at('out'), []), {code: 'destination-locked'});
	const neighbour = await begin(at('out2'), []);
	neighbour.discard();
	transaction.discard();
	t.deepEqual(byName(entriesIn(at())), byName(before));
	const next = await begin(at('out'), []);
	next.discard();
});
