import {Buffer} from 'node:buffer';
import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {ckptop, ckptopJson} from '../helpers/cli.js';
import {namesBeside, runParts, savePlan} from '../helpers/parts.js';
import {bytesOf, f32, readSafetensors, safetensors, valuesOf} from '../helpers/safetensors.js';
import {runWith} from '../helpers/saves.js';
import {makeTree} from '../helpers/tree.js';

function exportOf(t, tensors, name = 'out.safetensors') {
	const source = path.join(makeTree(t, {'in.safetensors': safetensors(tensors)}), 'in.safetensors');
	const out = path.join(path.dirname(source), name);
	return {source, out, words: ['export', source, out, '--raw']};
}

const refusal = async words => ckptopJson(words, {code: 1});

// Each is zeros with a NaN as its last value.
const nanBytes = {
	F64: bytesOf(Float64Array.of(Number.NaN)),
	F32: bytesOf(Float32Array.of(Number.NaN)),
	BF16: Buffer.of(0xC0, 0xFF),
	F16: Buffer.of(0x01, 0x7C),
	F8_E4M3: Buffer.of(0x7F),
};

for (const [dtype, nan] of Object.entries(nanBytes)) {
	test(`a NaN at the end of a long ${dtype} tensor is refused, and nothing is left`, async t => {
		const length = (2 ** 20) + 3;
		const data = Buffer.concat([Buffer.alloc((length - 1) * nan.length), nan]);
		const {source, out, words} = exportOf(t, {fine: f32([1], [1]), w: {dtype, shape: [length], data}});
		t.like(await refusal(words), {code: 'non-finite', tensor: 'w', file: source});
		t.deepEqual(namesBeside(out), ['in.safetensors']);
	});
}

for (const to of ['dcp', 'torch']) {
	test(`--to ${to} refuses a NaN, also through a cast`, async t => {
		const {out, words} = exportOf(t, {w: f32([2], [1, Number.NaN])}, 'out');
		t.like(await refusal([...words, '--to', to, '--dtype', 'bfloat16']), {code: 'non-finite', tensor: 'w'});
		t.deepEqual(namesBeside(out), ['in.safetensors']);
	});
}

test('an allowed NaN is copied, with a warning', async t => {
	const {out, words} = exportOf(t, {w: f32([2], [1, Number.NaN])});
	const {warnings} = await ckptopJson([...words, '--allow', 'non-finite']);
	t.regex(warnings.join(','), /1 NaN in w/);
	t.deepEqual(valuesOf(readSafetensors(out).tensors.w), [1, Number.NaN]);
});

test('an Inf that was there, a mask that overflows and an integer with a NaN\'s bits all pass', async t => {
	const {words} = exportOf(t, {
		w: f32([1], [Infinity]),
		'attn.masked_bias': f32([], [-1e9]),
		ids: {dtype: 'I32', shape: [1], data: nanBytes.F32},
	});
	const {warnings} = await ckptopJson([...words, '--dtype', 'float16']);
	t.deepEqual(warnings, []);
});

test('a reshard refuses a NaN', async t => {
	const run = runWith(t, [100, {fault: 'nan'}]);
	const out = path.join(run.home, 'out');
	t.like(await refusal(['reshard', path.join(run.root, 'micro_100'), out, '--world-size', 3]), {code: 'non-finite'});
	t.false(fs.existsSync(out));
});

test('damage that looks like a NaN is reported as damage', async t => {
	const run = runWith(t, 100);
	const file = path.join(run.root, 'micro_100', 'weights_rank1.safetensors');
	const bytes = fs.readFileSync(file);
	fs.writeFileSync(file, bytes.fill(0xFF, bytes.length - 4));
	t.like(await refusal(['export', path.dirname(file), path.join(run.home, 'out'), '--raw']), {code: 'corrupt'});
});

test('a part refuses an overflow, and parts that were allowed one do not finish without that', async t => {
	const {out, words} = exportOf(t, {w: f32([1], [1e30])});
	const cast = [...words, '--dtype', 'float16'];
	const {plan} = await savePlan(cast);
	const {code, stderr} = await ckptop(['run-part', plan, 0]);
	t.is(code, 1);
	t.regex(stderr, /became Inf/);
	t.like(await refusal(['finish', plan]), {code: 'parts-missing'});

	await savePlan([...cast, '--allow', 'non-finite']);
	await runParts(plan, [0]);
	await savePlan(cast);
	t.like(await refusal(['finish', plan]), {code: 'non-finite'});
	t.false(fs.existsSync(out));
});
