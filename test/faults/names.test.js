// Whatever a checkpoint names stays text.
import assert from 'node:assert/strict';
import {Buffer} from 'node:buffer';
import {execFileSync} from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {
	described, f32, readSafetensors, safetensors,
} from '../helpers/safetensors.js';
import {snapshot} from '../helpers/scratch.js';
import {makeTree} from '../helpers/tree.js';
import {
	inTurn, refusal, run, succeed, verdictOf, weightsOf,
} from './helpers/in-process.js';
import {pickledDict, pickledTensor, torchFile} from './helpers/pickled.js';
import {filesOf, sample, withContent} from './helpers/samples.js';
import {repack} from './helpers/zip.js';
import {formatCommandLine} from '#source/api/define/command-line.js';

function pickledText(text) {
	return Buffer.concat([Buffer.of(0x58, text.length, 0, 0, 0), Buffer.from(text)]).toString('latin1');
}

const replaced = (data, from, to) => Buffer.from(data.toString('latin1').replaceAll(from, to), 'latin1');

// In each of these formats, one file names others. The copy outside the checkpoint is sound, so the refusal can only
// be due to its name.
for (const [name, index, pattern] of [
	['sharded', 'manifest.json', /weights_rank1/],
	['hf-index', 'model.safetensors.index.json', /model-00002/],
	['forge', 'manifest-latest.json', /shards/],
	['dcp-2d', '.metadata', /__1_0/],
]) {
	test.serial(`a file outside the checkpoint that ${index} names is refused, and never opened`, async t => {
		const {home, source} = sample(t, name);
		const inside = filesOf(source).find(file => pattern.test(file));
		const outside = path.join(home, 'out', path.basename(inside));
		fs.copyFileSync(inside, outside);
		const file = path.join(source, index);
		const pickled = text => `\u008C${String.fromCodePoint(text.length)}${text}`;
		const spell = index === '.metadata' ? pickled : JSON.stringify;
		const relative = path.relative(source, outside);
		await inTurn([relative, outside, `x/../${relative}`, 'a\0b'], async escape => {
			const content = replaced(fs.readFileSync(file), spell(path.relative(source, inside)), spell(escape));
			const untouched = {root: outside, hook: () => assert.fail(`${escape} was followed`)};
			const said = await withContent(file, content, async () => refusal(['verify', source], untouched));
			t.regex(said, /outside the checkpoint/);
		});
	});
}

test.serial('a tracker file that leads out of its run is not followed', async t => {
	const {root, source} = sample(t, 'deepspeed-zero1');
	fs.mkdirSync(path.join(root, 'other'));
	await inTurn(['../run/global_step2', source], async text => {
		fs.writeFileSync(path.join(root, 'other/latest'), text);
		t.regex(await refusal(['verify', path.join(root, 'other')]), /no such checkpoint is there/);
	});
});

for (const name of ['hf-index', 'hf-bin', 'sharded', 'dcp-2d', 'dtensor-ws1', 'deepspeed-zero1', 'boostr', 'forge']) {
	test.serial(`${name} is read when every file is a link into a cache`, async t => {
		const {home, source, out, weights} = sample(t, name);
		fs.mkdirSync(path.join(home, 'blobs'));
		for (const [index, file] of filesOf(source).entries()) {
			fs.renameSync(file, path.join(home, `blobs/${index}`));
			fs.symlinkSync(path.relative(path.dirname(file), path.join(home, `blobs/${index}`)), file);
		}

		await succeed(['export', source, out, '--raw']);
		t.deepEqual(await weightsOf(out), weights);
		t.deepEqual(filesOf(out).filter(file => fs.lstatSync(file).isSymbolicLink()), []);
		t.regex(await refusal(['export', source, path.join(home, 'blobs'), '--overwrite']), /holds the input/);
	});
}

test.serial('a parameter\'s name never becomes a path, where files are named after parameters', async t => {
	const {home, source, out} = sample(t, 'deepspeed-zero1');
	const file = path.join(source, 'mp_rank_00_model_states.pt');
	const before = Object.keys(snapshot(home));
	await inTurn(['../../../../../escaped', '..', '/escaped', 'a\0b', 'x'.repeat(255), ''], async name => {
		const rename = pickle => replaced(pickle, pickledText('embed.weight'), pickledText(name));
		const content = repack(fs.readFileSync(file), rename);
		const {code, stderr} = await withContent(file, content, async () => run(['reshard', source, out]));
		t.is(code === 1 && stderr.includes('cannot be a file\'s name'), name.length !== 255, `${name}: ${stderr}`);
		fs.rmSync(out, {recursive: true, force: true});
		t.deepEqual(Object.keys(snapshot(home)), before);
	});
});

test.serial('names that mean something to JavaScript or to a path survive export and reshard', async t => {
	const names = ['__proto__', 'constructor', 'toString', '../up', '/root', '', '0', 'é😀', String.raw`a"b\c`, '\n'];
	const tensors = Object.fromEntries(names.map((name, index) => [name, f32([2], [index, 1])]));
	const root = makeTree(t, {'a.safetensors': safetensors(tensors)});
	const ranks = path.join(root, 'ranks');
	await succeed(['reshard', path.join(root, 'a.safetensors'), ranks, '--to', 'sharded', '--world-size', 2]);
	await succeed(['export', ranks, path.join(root, 'b.safetensors')]);
	const written = described(readSafetensors(path.join(root, 'b.safetensors')).tensors);
	t.deepEqual(names.map(name => written[name].sha256), names.map(name => described(tensors)[name].sha256));
	t.deepEqual(fs.readdirSync(root), ['a.safetensors', 'b.safetensors', 'ranks']);
});

const hostile = 'x\u001B]0;title\u0007\u001B[2J\u009B2J\r\u202E\nforged';

test.serial('no name reaches the terminal as an escape or as a line of its own', async t => {
	const model = (...values) =>
		safetensors({[hostile]: f32([values.length], values), [`${hostile}.weight`]: f32([0], [])});
	const root = makeTree(t, {
		[`${hostile}/model.safetensors`]: model(1),
		[`${hostile}/config.json`]: JSON.stringify({model_type: hostile}),
		'other.safetensors': model(Number.POSITIVE_INFINITY),
		'nan.safetensors': model(Number.NaN),
		'longer.safetensors': model(1, 2),
		'twice.safetensors': safetensors({[hostile]: f32([], [1]), [`module.${hostile}`]: f32([], [1])}),
		'broken.safetensors': safetensors({[hostile]: {dtype: hostile, shape: [], data: Buffer.alloc(0)}}),
	});
	const [first, out] = [path.join(root, hostile), path.join(root, `out ${hostile}`)];
	const lines = fs.readdirSync(root).map(name => path.join(root, name)).flatMap(source => [
		['inspect', source, '--tensors'],
		['verify', source],
		['diff', first, source],
		['export', source, out, '--dry-run'],
		['average', '--checkpoints', first, source, '--output', out, '--dry-run'],
	]);
	const printed = await inTurn(lines.flatMap(words => [words, [...words, '--json']]), async words => {
		const {stdout, stderr} = await run(words);
		return stdout + stderr;
	});
	t.true(printed.filter(text => text.includes('forged')).length > printed.length / 2);
	t.deepEqual(printed.filter(text => /(?!\n)\p{Cc}|\u202E|^forged/mu.test(text)), []);
});

test.serial('a printed command gives a shell back the very words', t => {
	const words = ['$(echo run)', '`echo run`', 'a b', 'it\'s', '*', '; echo run', '!!', hostile];
	const line = formatCommandLine(words);
	t.notRegex(line, /\p{Cc}/u);
	const script = String.raw`ckptop() { printf '%s\0' "$@"; }; ${line}`;
	t.deepEqual(execFileSync('bash', ['-c', script], {encoding: 'utf8'}).split('\0').slice(0, -1), words);
});

test.serial('what a pickle asks to be called is never called', async t => {
	const root = makeTree(t);
	const call = `cos\nsystem\n(Vtouch ${root}/called\ntR`;
	fs.writeFileSync(path.join(root, 'a.pt'), torchFile(pickledDict({w: pickledTensor([4], [1]), hook: call})));
	t.like(await verdictOf(path.join(root, 'a.pt')), {status: 'ok'});
	await succeed(['export', path.join(root, 'a.pt'), path.join(root, 'a.safetensors')]);
	t.deepEqual(fs.readdirSync(root), ['a.pt', 'a.safetensors']);
});

test.serial('a named pipe in the place of a file is missing, and is not waited for', async t => {
	const {source} = sample(t, 'sharded');
	const file = path.join(source, 'weights_rank1.safetensors');
	fs.rmSync(file);
	execFileSync('mkfifo', [file]);
	t.like(await verdictOf(source), {status: 'incomplete'});
});
