import fs from 'node:fs';
import path from 'node:path';
import process from 'node:process';
import test from 'ava';
import {succeed} from '../faults/helpers/in-process.js';
import {filesOf} from '../faults/helpers/samples.js';
import {copyOfFixture} from '../helpers/scratch.js';
import {makeTree} from '../helpers/tree.js';
import {copyPermissions} from '#source/output/permissions.js';

process.umask(0o022);

const modeOf = file => (fs.statSync(file).mode & 0o7777).toString(8);
const distinct = (directory, fact) => [...new Set(filesOf(directory).map(file => fact(file)))];

function withModes(t, {files, directory}) {
	const copy = copyOfFixture(t, 'hf-index');
	for (const file of filesOf(copy.source)) {
		fs.chmodSync(file, files);
	}

	fs.chmodSync(copy.source, directory);
	return copy;
}

for (const [files, directory, expected] of [
	[0o666, 0o777, ['644', '755']],
	[0o600, 0o700, ['600', '700']],
	[0o440, 0o750, ['640', '750']],
	[0o644, 0o700, ['644', '700']],
]) {
	test.serial(`an export is no more open than files of ${files.toString(8)} in ${directory.toString(8)}`, async t => {
		const {source, out} = withModes(t, {files, directory});
		await succeed(['export', source, out]);
		await succeed(['export', source, `${out}.safetensors`]);
		t.deepEqual([...distinct(out, modeOf), modeOf(out)], expected);
		t.is(modeOf(`${out}.safetensors`), expected[0]);
	});
}

test.serial('a private destination stays private', async t => {
	const {source, out} = withModes(t, {files: 0o644, directory: 0o755});
	fs.mkdirSync(out, 0o700);
	fs.writeFileSync(`${out}.safetensors`, '', {mode: 0o600});
	await succeed(['export', source, out]);
	await succeed(['export', source, `${out}.safetensors`, '--overwrite']);
	t.deepEqual([modeOf(out), modeOf(`${out}.safetensors`)], ['700', '600']);
});

test.serial('a copy takes the mode of each original, and a hard link is left alone', t => {
	const root = makeTree(t, {'a/open': '', 'a/in/private': '', 'b/open': '', 'b/in/private': '', elsewhere: ''});
	const at = name => path.join(root, name);
	fs.chmodSync(at('a/in/private'), 0o600);
	fs.chmodSync(at('a/in'), 0o710);
	fs.writeFileSync(at('a/linked'), '', {mode: 0o600});
	fs.linkSync(at('elsewhere'), at('b/linked'));
	copyPermissions(at('b'), {original: at('a'), destination: at('c')});
	const modes = ['b/open', 'b/in', 'b/in/private', 'elsewhere'].map(name => modeOf(at(name)));
	t.deepEqual(modes, ['644', '710', '600', '644']);
});

const otherGroup = process.getuid() === 0 ? 54_321 : process.getgroups().find(group => group !== process.getegid());
const testWithGroup = otherGroup === undefined && !process.env.CI ? test.serial.skip : test.serial;
const groupOf = file => fs.statSync(file).gid;

function share(directory) {
	fs.mkdirSync(directory, {recursive: true});
	fs.chownSync(directory, -1, otherGroup);
	fs.chmodSync(directory, 0o2770);
}

testWithGroup('output gets the group of a setgid directory, although it was staged outside it', async t => {
	const {source, out} = copyOfFixture(t, 'sharded');
	const inRun = path.join(path.dirname(source), 'final');
	share(path.dirname(source));
	share(out);
	await succeed(['export', source, inRun]);
	await succeed(['export', source, out]);
	t.deepEqual([inRun, out].flatMap(directory => [groupOf(directory), ...distinct(directory, groupOf)]), [
		otherGroup, otherGroup, otherGroup, otherGroup,
	]);
	t.deepEqual([modeOf(inRun)[0], modeOf(out)], ['2', '2770']);
});

testWithGroup('output does not get the group of the directory where it was only staged', async t => {
	const {source} = copyOfFixture(t, 'sharded');
	const inRun = path.join(path.dirname(source), 'final');
	share(path.dirname(path.dirname(source)));
	await succeed(['export', source, inRun]);
	t.deepEqual([groupOf(inRun), ...distinct(inRun, groupOf)], [process.getegid(), process.getegid()]);
});
