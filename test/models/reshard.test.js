import {Buffer} from 'node:buffer';
import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import fc from 'fast-check';
import {editArchive, fingerprint, load} from '../helpers/archives.js';
import {digested, slotsOf, write} from '../helpers/engine.js';
import {assemble, planReshard, verify} from '../helpers/formats.js';
import {described, readSafetensors, safetensors} from '../helpers/safetensors.js';
import {allFixtures, copyOfFixture, sha256} from '../helpers/scratch.js';
import {makeTree, writeTree} from '../helpers/tree.js';
import {Float, lookUp} from '#source/formats/codecs/pickle/values.js';
import {literalTensor} from '#source/formats/codecs/torch/write.js';
import {openCheckpoint} from '#source/saves/open.js';

const prepare = (source, worldSize, options) => planReshard(source, {worldSize, toSharded: true, ...options});
const manifestOf = directory => JSON.parse(fs.readFileSync(path.join(directory, 'manifest.json')));

// Joins the ranks' rows by the format's description alone, and checks that each share is as torch.chunk makes it.
function joined(t, directory) {
	const {tensors, files, world_size: worldSize} = manifestOf(directory);
	const ranks = Object.entries(files).map(([name, entry]) => {
		t.is(sha256(fs.readFileSync(path.join(directory, name))), entry.sha256);
		return readSafetensors(path.join(directory, name)).tensors;
	});
	return Object.fromEntries(Object.entries(tensors).map(([name, {dtype, shape, placement}]) => {
		const each = Math.ceil(shape[0] / worldSize);
		const parts = ranks.map(rank => rank[name]);
		const isCut = placement === 'rows';
		const rowsOf = rank => Math.max(0, Math.min(each, shape[0] - (rank * each)));
		const shapes = parts.map((_, rank) => isCut ? shape.with(0, rowsOf(rank)) : shape);
		t.deepEqual(parts.map(part => part.shape), shapes);
		return [name, {dtype, shape, data: isCut ? Buffer.concat(parts.map(({data}) => data)) : parts.at(-1).data}];
	}));
}

const widths = {F64: 8, F32: 4, BF16: 2, F16: 2, F8_E4M3: 1, I64: 8, BOOL: 1};
const header = fc.tuple(fc.constantFrom(...Object.keys(widths)), fc.array(fc.nat(9), {maxLength: 3}));
const tensor = header.chain(([dtype, shape]) => {
	const length = shape.reduce((product, size) => product * size, widths[dtype]);
	return fc.uint8Array({minLength: length, maxLength: length}).map(data => ({dtype, shape, data: Buffer.from(data)}));
});

test('through any chain of world sizes, every whole tensor is unchanged', async t => {
	const lists = fc.array(tensor, {minLength: 8, maxLength: 20});
	const chains = fc.array(fc.integer({min: 1, max: 12}), {minLength: 2, maxLength: 4});
	await fc.assert(fc.asyncProperty(lists, chains, async (list, sizes) => {
		const tensors = Object.fromEntries(list.map((each, index) => [`t${index}`, each]));
		const home = makeTree(t, {'0/model.safetensors': safetensors(tensors)});
		for (const [index, size] of sizes.entries()) {
			const [source, out] = [index, index + 1].map(number => path.join(home, String(number)));
			// eslint-disable-next-line no-await-in-loop -- Each is made from the one before.
			t.deepEqual(joined(t, await write(prepare(source, size), out)), tensors);
		}
	}), {seed: 10, numRuns: 12});
});

// The Trainer's optimizer numbers its parameters in two groups, so they cannot be named.
const withNamedOptimizer = allFixtures().filter(({optimizer, name}) => optimizer && name !== 'hf-trainer');

for (const {name, source, weights, optimizer} of withNamedOptimizer) {
	test(`${name} becomes sharded with its optimizer`, async t => {
		const out = await write(prepare(source, 5), makeTree(t));
		t.deepEqual(described(joined(t, out)), weights);
		const result = openCheckpoint(out, {optimizer: true});
		t.like(await digested(result.optimizer.map(({tensor}) => tensor)), slotsOf(optimizer));
		const groups = lookUp(load(path.join(out, 'optimizer_rank4.pt')), 'param_groups');
		const trained = groups.flatMap(group => group.get('params')).filter(each => each in optimizer);
		t.deepEqual(trained.toSorted(), Object.keys(optimizer).toSorted());
		t.true(groups.every(group => group.get('lr') instanceof Float));
	});
}

/** Edits a sharded checkpoint's optimizer files, and makes the manifest agree. */
async function editOptimizer(source, change) {
	const manifest = manifestOf(source);
	await Promise.all(Object.entries(manifest.optimizer_files).map(async ([name, entry]) => {
		await editArchive(path.join(source, name), root => {
			change(lookUp(root, 'state', 'model.norm.weight'), entry.rank);
		});
		const bytes = fs.readFileSync(path.join(source, name));
		Object.assign(entry, {bytes: bytes.length, sha256: sha256(bytes)});
	}));
	fs.writeFileSync(path.join(source, 'manifest.json'), JSON.stringify(manifest));
}

const unsupportedSlots = [
	[
		'a factored moment',
		slots => slots.set('row_var', literalTensor(new Float32Array(5), [5, 1])),
		/model\.norm\.weight\.row_var in optimizer_rank0\.pt is F32 \[5, 1]/,
	],
	[
		'a scalar that differs between ranks',
		(slots, rank) => slots.set('rms', literalTensor(Float32Array.of(rank), [])),
		/rms in optimizer_rank1\.pt/,
	],
	[
		'a number that differs between ranks',
		(slots, rank) => slots.set('rms', new Float(rank)),
		/rms in optimizer_rank1\.pt/,
	],
];

for (const [title, change, message] of unsupportedSlots) {
	test(`${title} verifies, but is resharded only by dropping the optimizer`, async t => {
		const {source} = copyOfFixture(t, 'sharded');
		await editOptimizer(source, change);
		t.like(await verify(source), {status: 'ok'});
		t.throws(() => prepare(source, 2), {message});
		const {details} = prepare(source, 2, {dropOptimizer: true});
		t.like(details, {components: {optimizer: 'dropped'}, lossless: false});
	});
}

test('settings, side files and unknown keys of the manifest are kept', async t => {
	const {source, out, world_size: worldSize} = copyOfFixture(t, 'sharded');
	const file = path.join(source, 'manifest.json');
	fs.writeFileSync(file, fs.readFileSync(file, 'utf8').replace('{', '{"seed": 12345678901234567890, "scale": 1.0,'));
	fs.mkdirSync(path.join(source, 'notes'));
	fs.writeFileSync(path.join(source, 'notes/run.txt'), 'hello');
	await write(prepare(source, 2, {toSharded: false}), out);
	t.regex(fs.readFileSync(path.join(out, 'manifest.json'), 'utf8'), /"seed": 12345678901234567890,\s+"scale": 1\.0/);
	t.deepEqual(manifestOf(out).resharded_from, {path: source, world_size: worldSize});
	t.is(fs.readFileSync(path.join(out, 'notes/run.txt'), 'utf8'), 'hello');
	const settingsIn = directory => fingerprint(load(path.join(directory, 'optimizer_rank1.pt')).get('param_groups'));
	t.is(settingsIn(out), settingsIn(source));
});

test('a newer version of the format is refused, and is not called damaged', async t => {
	const {source} = copyOfFixture(t, 'sharded');
	fs.writeFileSync(path.join(source, 'manifest.json'), JSON.stringify({...manifestOf(source), version: 2}));
	await t.throwsAsync(verify(source), {code: 'unsupported-version', message: /version 2.*Upgrade/});
});

test('an optimizer that is saved apart from the weights is reported as dropped', t => {
	const {source} = assemble(t, {'actor/optimizer/dist_ckpt': 'dcp-variants/optimizer-only'}, 'global_step_1');
	const weights = safetensors({w: {dtype: 'U8', shape: [1], data: Buffer.from('w')}});
	writeTree(source, {'actor/model/huggingface/model.safetensors': weights, 'actor/ckpt_contents.json': '{}'});
	const {details, warnings} = prepare(source, 2);
	t.like(details, {components: {optimizer: 'dropped'}, lossless: false});
	t.regex(warnings.join(' '), /saved apart from the weights/);
});
