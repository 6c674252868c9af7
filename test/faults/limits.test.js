import {Buffer} from 'node:buffer';
import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {safetensors} from '../helpers/safetensors.js';
import {makeTree} from '../helpers/tree.js';
import {refusal, succeed, verdictOf} from './helpers/in-process.js';
import {pickledDict, pickledTensor, torchFile} from './helpers/pickled.js';
import {editJson, sample} from './helpers/samples.js';
import {repack} from './helpers/zip.js';
import {limits} from '#source/core/limits.js';
import {readPickle} from '#source/formats/codecs/pickle/read.js';
import {asDict} from '#source/formats/codecs/pickle/values.js';
import {writePickle} from '#source/formats/codecs/pickle/write.js';
import {grouped} from '#source/core/text.js';

/** What verify says, and its largest read: a claim must be refused without being followed. */
async function refusalOf(source) {
	let largest = 0;
	const said = await refusal(['verify', source], {
		root: path.dirname(source),
		hook({name, parameters, proceed}) {
			largest = Math.max(largest, name === 'read' ? parameters[0].length : 0);
			const result = proceed();
			largest = Math.max(largest, name === 'readFile' ? result.length : 0);
			return result;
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

const ones = length => Array.from({length}, () => 1);
const withView = (...view) => torchFile(pickledDict({w: pickledTensor(...view)}));

const safetensorsCases = [
	['a header that claims more than the limit', withLength('{}', limits.headerBytes + 1), /of header, over the limit/],
	['a header that claims 2^63 bytes', withLength('{}', 2n ** 63n), /bytes of header, over the limit/],
	['a header that claims more than its file has', withLength('{}', limits.headerBytes), /header alone/],
	['a header nested 5,000 deep', withLength(`{"w":{"dtype":${nested(5000)}}}`), /more than 200 deep/],
	['a tensor with too many dimensions', shaped(ones(33)), /33 dimensions/],
	['a tensor with too many elements', shaped([2 ** 40, 2 ** 40]), /over the limit of [\d,]+ elements/],
	['a negative length', shaped([-1, -1]), /not a list of whole numbers/],
];

const torchCases = [
	['a zip that claims too many entries', zipClaiming('entries', 2 ** 40), /zip entries, over the limit/],
	['a zip that claims a vast directory', zipClaiming('directory', 2 ** 40), /zip directory, over the limit/],
	['a pickled string that claims 2^62 bytes', torchFile('\u008D\0\0\0\0\0\0\0@'), /in the middle of a pickle/],
	['a pickle nested 5,000 deep', torchFile(`${'(Va\n'.repeat(5000)}N${'d'.repeat(5000)}`), /more than 200 deep/],
	['a small pickle whose tree is vast', torchFile(doubling), /2,199,023,255,551 values, over the limit/],
	['a view that reaches past its storage', withView([5], [1]), /past the end of its storage/],
	['a view that repeats one element without end', withView([2 ** 40]), /repeated elements for w, over the limit/],
];

for (const [name, kind, content, reason] of [
	...safetensorsCases.map(each => ['a.safetensors', ...each]),
	...torchCases.map(each => ['a.pt', ...each]),
]) {
	test.serial(`${kind} is refused`, async t => {
		const {said, isCheap} = await refusalOf(path.join(makeTree(t, {[name]: content}), name));
		t.regex(said, reason);
		t.true(isCheap);
	});
}

for (const [name, inner, limit] of [
	['sharded', 'manifest.json', 'jsonBytes'],
	['hf-index', 'model.safetensors.index.json', 'jsonBytes'],
	['dcp-2d', '.metadata', 'pickleBytes'],
]) {
	test.serial(`a ${inner} over the limit is refused unread`, async t => {
		const {source} = sample(t, name);
		fs.truncateSync(path.join(source, inner), limits[limit] + 1);
		const {said, isCheap} = await refusalOf(source);
		t.regex(said, /over the limit/);
		t.true(isCheap);
	});
}

for (const [name, inner, key] of [
	['sharded', 'manifest.json', 'resharded_from'],
	['forge', 'manifest-latest.json', 'config'],
]) {
	test.serial(`a ${inner} nested 100,000 deep is refused`, async t => {
		const {source} = sample(t, name);
		const file = path.join(source, inner);
		const member = `"${key}":{"model":{"a":${nested(100_000)}}}`;
		fs.writeFileSync(file, fs.readFileSync(file, 'utf8').replace(/}\s*$/, `,${member}}`));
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
const claimIn = file => editJson(file, json => Object.assign(json, {world_size: vast}));
const claims = {
	sharded: source => claimIn(path.join(source, 'manifest.json')),
	boostr: source => claimIn(path.join(source, 'sharding_meta.json')),
	'dcp-2d': source => fs.writeFileSync(path.join(source, `__${vast}_0.distcp`), ''),
	'dcp-safetensors': source => fs.writeFileSync(path.join(source, `shard-${vast}-model-1-of-1.safetensors`), ''),
	'deepspeed-zero1'(source) {
		const file = path.join(source, 'mp_rank_00_model_states.pt');
		fs.writeFileSync(file, repack(fs.readFileSync(file), pickle => {
			const {value} = readPickle(pickle, 'fixture');
			asDict(value).set('dp_world_size', vast);
			return writePickle(value);
		}));
	},
	'dtensor-ws1'(source) {
		fs.writeFileSync(path.join(source, `model_world_size_${vast}_rank_0.pt`), '');
		claimIn(path.join(source, 'fsdp_config.json'));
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
	const [deep, empty] = [ones(limits.axes), [2 ** 50, 0]];
	const pickle = pickledDict({deep: pickledTensor(deep), empty: pickledTensor(empty)});
	const root = makeTree(t, {'a.pt': torchFile(pickle)});
	await succeed(['export', path.join(root, 'a.pt'), path.join(root, 'out')]);
	const {weights} = await succeed(['inspect', path.join(root, 'out'), '--tensors']);
	t.like(weights, {deep: {shape: deep}, empty: {shape: empty}});
});

test.serial('the manual states every limit', t => {
	const manual = fs.readFileSync(new URL('../../docs/guarantees.md', import.meta.url), 'utf8');
	t.deepEqual(Object.entries(limits).filter(([, value]) => !manual.includes(`| ${grouped(value)} |`)), []);
});
