// The faults that users of other tools report.
import {Buffer} from 'node:buffer';
import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {averageWithItself} from '../helpers/average.js';
import {
	described, f32, readModel, readSafetensors, safetensors,
} from '../helpers/safetensors.js';
import {makeTree, writeTree} from '../helpers/tree.js';
import {
	inTurn, refusal, run, succeed, verdictOf, weightsOf,
} from './helpers/in-process.js';
import {editJson, filesOf, sample} from './helpers/samples.js';
import {zipEntries} from './helpers/zip.js';
import {readPickle} from '#source/formats/codecs/pickle/read.js';
import {attribute} from '#source/formats/codecs/pickle/values.js';
import {writePickle} from '#source/formats/codecs/pickle/write.js';

async function assertUnconvertible(t, {source, out}, reason) {
	const conversions = [
		['export', source, out],
		['reshard', source, out, '--to', 'sharded', '--world-size', 2],
		averageWithItself(source, out),
	];
	const said = await inTurn(conversions, refusal);
	t.deepEqual(said.filter(text => !reason.test(text)), []);
	t.deepEqual(fs.readdirSync(path.dirname(out)), []);
}

/** The directory of a model of no known family, and a destination that does not exist yet. */
function modelOf(t, tensors, config) {
	const root = makeTree(t, {
		'model/model.safetensors': safetensors(tensors),
		'model/config.json': JSON.stringify({model_type: 'homemade', ...config}),
	});
	return {source: path.join(root, 'model'), out: path.join(root, 'out')};
}

/** The warnings of verify and of export. */
async function warningsFor(t, tensors, config) {
	const {source, out} = modelOf(t, tensors, config);
	const results = await inTurn([['verify', source], ['export', source, out]], succeed);
	return results.map(({warnings}) => warnings.join('\n'));
}

for (const [name, gone, ranks] of [
	['sharded', /rank[12]\./, 'ranks 1, 2'],
	['dcp-2d', /__[23]_0/, 'ranks 2, 3'],
	['dcp-safetensors', /shard-00002/, 'rank 1'],
	['dtensor-hsdp', /rank_[23]/, 'ranks 2, 3'],
	['deepspeed-zero3', /pp_rank_[12]/, 'ranks 1, 2'],
	['boostr', /rank_1/, 'rank 1'],
]) {
	test.serial(`with one node's files of ${name}, the missing ranks and the likely cause are named`, async t => {
		const copy = sample(t, name);
		for (const file of filesOf(copy.source).filter(each => gone.test(each))) {
			fs.rmSync(file);
		}

		t.like(await verdictOf(copy.source), {status: 'incomplete'});
		await assertUnconvertible(t, copy, new RegExp(`${ranks} lacks? files. If each node saved to its own disk`));
	});
}

test.serial('.distcp files without .metadata are incomplete', async t => {
	const copy = sample(t, 'dcp-2d');
	fs.rmSync(path.join(copy.source, '.metadata'));
	t.like(await verdictOf(copy.source), {status: 'incomplete'});
	await assertUnconvertible(t, copy, /\.metadata is missing/);
});

test.serial('a chunk that the storage table lacks is corrupt, and is not filled with zeros', async t => {
	const copy = sample(t, 'dcp-2d');
	const file = path.join(copy.source, '.metadata');
	const {value} = readPickle(fs.readFileSync(file), file);
	const table = attribute(value, 'storage_data');
	table.delete([...table.keys()][0]);
	fs.writeFileSync(file, writePickle(value));
	t.like(await verdictOf(copy.source), {status: 'corrupt'});
	await assertUnconvertible(t, copy, /storage table does not say where/);
});

for (const [name, inner] of [['torch-cuda', ''], ['dcp-2d', '__2_0.distcp']]) {
	test.serial(`a flipped bit in ${name}, which torch would load, is corrupt with file and tensor`, async t => {
		const {source, weights} = sample(t, name);
		const file = path.join(source, inner);
		const data = fs.readFileSync(file);
		data[zipEntries(data).find(entry => entry.name.includes('/data/') && entry.end > entry.start).start] ^= 1;
		fs.writeFileSync(file, data);
		const {status, problems} = await verdictOf(source);
		t.is(status, 'corrupt');
		t.is(problems[0].file, path.basename(file));
		t.true(Object.keys(weights).includes(problems[0].tensor));
	});
}

test.serial('a safetensors file of the wrong length is told with both lengths', async t => {
	const data = safetensors({w: f32([4], [1, 2, 3, 4])});
	const root = makeTree(t, {
		'short.safetensors': data.subarray(0, -4),
		'long.safetensors': Buffer.concat([data, Buffer.alloc(4)]),
	});
	await inTurn([['short', -4, 'incomplete'], ['long', 4, 'corrupt']], async ([name, excess, status]) => {
		const said = await refusal(['verify', path.join(root, `${name}.safetensors`)]);
		const lengths = `is ${data.length + excess} bytes, but its header says ${data.length}.`;
		t.true(said.includes(`${status}: ${name}.safetensors ${lengths}`));
	});
});

const lfsPointer = size => `version https://git-lfs.github.com/spec/v1\noid sha256:${'0'.repeat(64)}\nsize ${size}\n`;
const perRankSamples = ['sharded', 'dcp-2d', 'dtensor-ws1', 'deepspeed-zero1', 'boostr'];

for (const name of ['hf-index', 'hf-bin', 'torch-cuda', 'forge', ...perRankSamples]) {
	test.serial(`Git LFS pointers in the place of ${name} are called that`, async t => {
		const copy = sample(t, name);
		for (const file of filesOf(copy.source).filter(each => /\.(?:safetensors|bin|pt|distcp)$/.test(each))) {
			fs.writeFileSync(file, lfsPointer(fs.statSync(file).size));
		}

		t.like(await verdictOf(copy.source), {status: 'incomplete'});
		await assertUnconvertible(t, copy, /Git LFS pointer/);
	});
}

const one = f32([1], [1]);

for (const [kind, tensors, config, warning] of [
	[
		'fewer layers than the config says',
		{'model.layers.0.w': one},
		{num_hidden_layers: 2},
		/1 layers?, but config\.json says 2/,
	],
	[
		'fewer experts than the config says',
		{'model.layers.0.mlp.experts.0.w': one},
		{num_experts: 8},
		/1 experts?, but config\.json says 8/,
	],
	[
		'fewer vocabulary rows than the config says',
		{'model.embed_tokens.weight': f32([2, 1], [1, 2])},
		{vocab_size: 4},
		/2 vocabulary rows, but config\.json says 4/,
	],
]) {
	test.serial(`verify and export both warn of ${kind}`, async t => {
		const [fromVerify, fromExport] = await warningsFor(t, tensors, config);
		t.regex(fromVerify, warning);
		t.regex(fromExport, warning);
	});
}

test.serial('verify warns of an adapter that is not merged, and export refuses it unless allowed', async t => {
	const {source, out} = modelOf(t, {'q.base_layer.weight': one, 'q.lora_A.default.weight': one});
	t.regex(await refusal(['export', source, out]), /--merge-lora.*--allow unmerged-adapter/s);
	t.false(fs.existsSync(out));

	const commands = [['verify', source], ['export', source, out, '--allow', 'unmerged-adapter']];
	const [fromVerify, fromExport] = await inTurn(commands, succeed);
	t.regex(fromVerify.warnings.join('\n'), /adapter is not merged/);
	t.regex(fromExport.warnings.join('\n'), /adapter is not merged/);
});

test.serial('a save that was never gathered is corrupt, and export warns of it', async t => {
	const {source, out} = modelOf(t, {'model.norm.weight': f32([0], [])});
	const reason = /shape \[0].*without being gathered/;
	t.regex(await refusal(['verify', source]), reason);
	const {stderr} = await run(['export', source, out]);
	t.regex(stderr, reason);
});

test.serial('a missing last rank of DCP\'s safetensors is refused with a config, and warned of without', async t => {
	const {root, source, out} = sample(t, 'dcp-safetensors');
	fs.rmSync(filesOf(source).at(-1));
	const config = path.join(root, 'config');
	t.regex(await refusal(['export', source, out, '--config', config]), /last rank's file is probably missing/);
	const {warnings} = await succeed(['export', source, out]);
	t.regex(warnings.join('\n'), /cannot tell whether the last rank's file is missing/);
});

test.serial('a NaN at the very end of the last shard is found, and that save is never offered or averaged', async t => {
	const {home, source, out} = sample(t, 'hf-index');
	const [good, bad] = ['step_1', 'step_2'].map(step => path.join(home, 'run', step));
	fs.cpSync(source, good, {recursive: true});
	fs.cpSync(source, bad, {recursive: true});
	const file = path.join(bad, 'model-00003-of-00003.safetensors');
	const {tensors} = readSafetensors(file);
	const inFileOrder = Object.entries(tensors).toSorted(([, a], [, b]) => a.data.byteOffset - b.data.byteOffset);
	const [name, {data}] = inFileOrder.at(-1);
	data.fill(0xFF, data.length - 2);
	fs.writeFileSync(file, safetensors(tensors));

	t.like(await verdictOf(bad), {status: 'non-finite', problems: [{tensor: name}]});
	t.like(await succeed(['latest', path.join(home, 'run')]), {path: good});
	await inTurn([[good, bad], [bad, good], [good, bad, '--no-verify']], async inputs => {
		t.regex(await refusal(['average', '--output', out, '--checkpoints', ...inputs]), /NaN/);
	});
	t.false(fs.existsSync(out));
});

test.serial('a replicated scalar is taken once, and a norm whose shards are equal is taken whole', async t => {
	const {source, out} = sample(t, 'boostr');
	const rank = {scale: f32([], [3]), norm: f32([2], [1, 1])};
	writeTree(source, {'rank_0/model.safetensors': safetensors(rank), 'rank_1/model.safetensors': safetensors(rank)});
	editJson(path.join(source, 'sharding_meta.json'), meta => Object.assign(meta, {split_dims: {norm: 0}}));
	for (const file of filesOf(source).filter(each => each.includes('optimizer'))) {
		fs.rmSync(file);
	}

	await succeed(['reshard', source, `${out}-ranks`, '--to', 'sharded', '--world-size', 4]);
	await succeed(['export', `${out}-ranks`, out]);
	t.deepEqual(described(readModel(out)), described({scale: rank.scale, norm: f32([4], [1, 1, 1, 1])}));
});

for (const name of ['dtensor-ws1-plain', 'dtensor-ws1', 'sharded', 'boostr']) {
	test.serial(`a world size of 1 works as source and as target for ${name}`, async t => {
		const {source, out, weights} = sample(t, name);
		const reshards = [[source, `${out}1`, 1], [`${out}1`, `${out}2`, 2], [`${out}2`, out, 1]];
		await inTurn(reshards, async ([from, to, size]) => {
			await succeed(['reshard', from, to, '--world-size', size]);
			t.like(await verdictOf(to), {status: 'ok', world_size: size});
			t.deepEqual(await weightsOf(to), weights);
		});
	});
}

for (const name of [
	'tok_embeddings.weight',
	'layers.0.attention.wq.weight',
	'decoder.layers.0.self_attention.linear_qkv.weight',
]) {
	test.serial(`${name} with the config of another family is refused, and --raw is offered`, async t => {
		const {source, out} = modelOf(t, {[name]: one}, {model_type: 'gpt2'});
		const words = ['export', source, out];
		t.regex(await refusal(words), /--raw (?:exports|keeps)/);
		await succeed([...words, '--raw']);
		t.deepEqual(Object.keys(readModel(out)), [name]);
	});
}

test.serial('the receipt says what became of per-rank dataloader state at a new world size', async t => {
	const {source, out} = sample(t, 'sharded');
	writeTree(source, {'dataloader_rank0.json': '{"seen": 1}', 'dataloader_rank1.json': '{"seen": 2}'});
	const {components, notes, lossless} = await succeed(['reshard', source, out, '--world-size', 2]);
	t.deepEqual([components.dataloader, lossless], ['copied', false]);
	t.regex(notes.join('\n'), /dataloader_rank0\.json.*old ranks/);
	t.true(fs.existsSync(path.join(out, 'dataloader_rank1.json')));
});
