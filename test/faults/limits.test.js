import {Buffer} from 'node:buffer';
import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {safetensors} from '../helpers/safetensors.js';
import {makeTree} from '../helpers/tree.js';
import {refusal, succeed, verdictOf} from './helpers/in-process.js';
import {pickledDict, pickledTensor, torchFile} from './helpers/pickled.js';
import {editJson, sample} from './helpers/samples.js';
import {limits} from '#source/checkpoint/limits.js';
import {grouped} from '#source/text/format.js';

/** What verify says, and its largest read: a claim must be refused without being followed. */
async function refusalOf(source) {
	let largest = 0;
	const said = await refusal(['verify', source], {
		root: path.dirname(source),
		hook({name, parameters, proceed}) {
			largest = Math.max(largest, name === 'read' ? parameters[3] : 0);
			return proceed();
		},
	});
	return {said, isCheap: largest <= 2 ** 17};
}

function withLength(header, length = header.length) {
	const prefix = Buffer.alloc(8);
	prefix.writeBigUInt64LE(BigInt(length));
	return Buffer.concat([prefix, Buffer.from(header)]);
}

function zipClaiming(field, value) {
	const data = torchFile('N');
	data.writeBigUInt64LE(BigInt(value), data.lastIndexOf('PK\u0006\u0006') + {entries: 32, directory: 40}[field]);
	return data;
}

const shaped = shape => safetensors({w: {dtype: 'U8', shape, data: Buffer.alloc(1)}});
const nested = depth => '['.repeat(depth) + ']'.repeat(depth);
// Each level holds the one below twice, so that 40 of them make a tree of 2^40 leaves.
const doubling = `}q\0${Array.from({length: 40}, () => `0${pickledDict({a: 'h\0', b: 'h\0'})}q\0`).join('')}`;

const files = {
	'a header that claims more than the limit': ['a.safetensors', withLength('{}', limits.headerBytes + 1), /bytes of header, over the limit/],
	'a header that claims 2^63 bytes': ['a.safetensors', withLength('{}', 2n ** 63n), /bytes of header, over the limit/],
	'a header that claims more than its file has': ['a.safetensors', withLength('{}', limits.headerBytes), /header alone/],
	'a header nested 5,000 deep': ['a.safetensors', withLength(`{"w":{"dtype":${nested(5000)}}}`), /more than 200 deep/],
	'a tensor with too many dimensions': ['a.safetensors', shaped(Array.from({length: 33}, () => 1)), /33 dimensions/],
	'a tensor with too many elements': ['a.safetensors', shaped([2 ** 40, 2 ** 40]), /over the limit of [\d,]+ elements/],
	'a negative length': ['a.safetensors', shaped([-1, -1]), /not a list of whole numbers/],
	'a zip that claims too many entries': ['a.pt', zipClaiming('entries', 2 ** 40), /zip entries, over the limit/],
	'a zip that claims a vast directory': ['a.pt', zipClaiming('directory', 2 ** 40), /zip directory, over the limit/],
	'a pickled string that claims 2^62 bytes': ['a.pt', torchFile('\u008D\0\0\0\0\0\0\0@'), /in the middle of a pickle/],
	'a pickle nested 5,000 deep': ['a.pt', torchFile(`${'(Va\n'.repeat(5000)}N${'d'.repeat(5000)}`), /more than 200 deep/],
	'a small pickle whose tree is vast': ['a.pt', torchFile(doubling), /2,199,023,255,551 values, over the limit/],
	'a view that reaches past its storage': ['a.pt', torchFile(pickledDict({w: pickledTensor([5], [1])})), /past the end of its storage/],
	'a view that repeats one element without end': ['a.pt', torchFile(pickledDict({w: pickledTensor([2 ** 40])})), /repeated elements for w, over the limit/],
};

for (const [kind, [name, content, reason]] of Object.entries(files)) {
	test.serial(`${kind} is refused`, async t => {
		const {said, isCheap} = await refusalOf(path.join(makeTree(t, {[name]: content}), name));
		t.regex(said, reason);
		t.true(isCheap);
	});
}

for (const [name, inner, limit] of [['sharded', 'manifest.json', 'jsonBytes'], ['hf-index', 'model.safetensors.index.json', 'jsonBytes'], ['dcp-2d', '.metadata', 'pickleBytes']]) {
	test.serial(`a ${inner} over the limit is refused unread`, async t => {
		const {source} = sample(t, name);
		fs.truncateSync(path.join(source, inner), limits[limit] + 1);
		const {said, isCheap} = await refusalOf(source);
		t.regex(said, /over the limit/);
		t.true(isCheap);
	});
}

for (const [name, inner, key] of [['sharded', 'manifest.json', 'resharded_from'], ['forge', 'manifest-latest.json', 'config']]) {
	test.serial(`a ${inner} nested 100,000 deep is refused`, async t => {
		const {source} = sample(t, name);
		const file = path.join(source, inner);
		fs.writeFileSync(file, fs.readFileSync(file, 'utf8').replace(/}\s*$/, `,"${key}":{"model":{"a":${nested(100_000)}}}}`));
		t.regex(await refusal(['inspect', source, '--json']), /more than 200 deep/);
	});
}

test.serial('a manifest of one unending string is cut short, however many quotes it holds', async t => {
	const {source} = sample(t, 'sharded');
	fs.writeFileSync(path.join(source, 'manifest.json'), `{"a":"${String.raw`\"`.repeat(3_000_000)}`);
	t.like(await verdictOf(source), {status: 'incomplete'});
});

for (const [kind, code] of [['lists', ']'], ['marks', '(']]) {
	test.serial(`a pickle that would fill the memory with ${kind} is refused`, async t => {
		const root = makeTree(t, {'a.pt': torchFile(code.repeat(limits.pickleObjects + 1))});
		t.regex(await refusal(['verify', path.join(root, 'a.pt')]), /objects, over the limit/);
	});
}

const vast = 10 ** 12;
const claims = {
	sharded: source => editJson(path.join(source, 'manifest.json'), json => Object.assign(json, {world_size: vast})),
	boostr: source => editJson(path.join(source, 'sharding_meta.json'), json => Object.assign(json, {world_size: vast})),
	'dcp-2d': source => fs.writeFileSync(path.join(source, `__${vast}_0.distcp`), ''),
	'dcp-safetensors': source => fs.writeFileSync(path.join(source, `shard-${vast}-model-1-of-1.safetensors`), ''),
	'deepspeed-zero1': source => fs.writeFileSync(path.join(source, `zero_pp_rank_${vast}_mp_rank_00_optim_states.pt`), ''),
	'dtensor-ws1'(source) {
		fs.writeFileSync(path.join(source, `model_world_size_${vast}_rank_0.pt`), '');
		editJson(path.join(source, 'fsdp_config.json'), json => Object.assign(json, {world_size: vast}));
	},
};

for (const [name, claim] of Object.entries(claims)) {
	test.serial(`${name} that claims a trillion ranks is refused`, async t => {
		const {source} = sample(t, name);
		claim(source);
		t.regex(await refusal(['verify', source]), /65,?536/);
	});
}

test.serial('a tensor at the limits is read', async t => {
	const shapes = {deep: Array.from({length: limits.axes}, () => 1), empty: [2 ** 50, 0]};
	const root = makeTree(t, {'a.pt': torchFile(pickledDict({deep: pickledTensor(shapes.deep), empty: pickledTensor(shapes.empty)}))});
	await succeed(['export', path.join(root, 'a.pt'), path.join(root, 'out')]);
	t.like(await succeed(['inspect', path.join(root, 'out'), '--tensors']), {weights: {deep: {shape: shapes.deep}, empty: {shape: shapes.empty}}});
});

test.serial('the manual states every limit', t => {
	const manual = fs.readFileSync(new URL('../../docs/guarantees.md', import.meta.url), 'utf8');
	t.deepEqual(Object.entries(limits).filter(([, value]) => !manual.includes(`| ${grouped(value)} |`)), []);
});
