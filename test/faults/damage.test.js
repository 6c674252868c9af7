import {Buffer} from 'node:buffer';
import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {
	inTurn, refusal, run, verdictOf,
} from './helpers/in-process.js';
import {createRandom} from './helpers/mutate.js';
import {
	filesOf, sample, sampleNames, withContent,
} from './helpers/samples.js';
import {allOrSampled, sampleOf} from './helpers/sampling.js';
import {setScene, writers} from './helpers/scene.js';
import {zipEntries} from './helpers/zip.js';

function flipped(file, at) {
	const data = fs.readFileSync(file);
	data[at] ^= 1 << (at % 8);
	return data;
}

/** Where a file's tensor data lies, as `{start, end}`. */
function tensorRanges(file) {
	const data = fs.readFileSync(file);
	if (file.endsWith('.safetensors')) {
		return [{start: 8 + data.readUInt32LE(0), end: data.length}];
	}

	return file.includes('/shards/')
		? [{start: 0, end: data.length}]
		: zipEntries(data).filter(({name, start, end}) => name.includes('/data/') && end > start);
}

const withChecksums = [
	'sharded',
	'hf-bin',
	'torch-wrapped',
	'torch-views',
	'dcp-2d',
	'dcp-accelerate',
	'dtensor-hsdp',
	'dtensor-ws1',
	'deepspeed-zero1',
	'deepspeed-zero3',
	'energon-megatron',
	'forge',
];

for (const name of withChecksums) {
	test.serial(`a flipped bit in ${allOrSampled} tensors of ${name} is corrupt, and the file is named`, async t => {
		const {source} = sample(t, name);
		const {below, pick} = createRandom(name);
		const flipIn = ({start, end}) => pick([start, end - 1, start + below(end - start)]);
		const flips = filesOf(source).flatMap(file => sampleOf(tensorRanges(file), 2, path.basename(file))
			.map(range => ({file, at: flipIn(range)})));
		const missed = await inTurn(flips, async ({file, at}) => {
			const {status, message} = await withContent(file, flipped(file, at), async () => verdictOf(source));
			return status === 'corrupt' && message.includes(path.basename(file)) ? [] : `${file} at ${at} is ${status}`;
		});
		t.log(`${flips.length} flips`);
		t.true(flips.length > 0);
		t.deepEqual(missed.flat(), []);
	});
}

test.serial(`a flipped bit in ${allOrSampled} bytes of a torch file or its padding gives no other weights`, async t => {
	const {source, weights} = sample(t, 'torch-cuda');
	const outcomes = await inTurn(sampleOf(fs.readFileSync(source).keys(), 60, 'flips'), async at => {
		const inspect = async () => run(['inspect', source, '--digest', '--json']);
		const {code, stdout} = await withContent(source, flipped(source, at), inspect);
		return code === 0 ? JSON.stringify(JSON.parse(stdout).weights) : 'refused';
	});
	t.log(`${outcomes.length} flips`);
	t.deepEqual([...new Set(outcomes)].toSorted(), ['refused', JSON.stringify(weights)]);
});

for (const name of ['torch-cuda', 'dcp-2d']) {
	test.serial(`a flipped bit in a zip's directory of ${name} is corrupt, and not taken for compression`, async t => {
		const {source} = sample(t, name);
		const file = filesOf(source).find(each => /\.(?:pt|distcp)$/.test(each));
		const method = zipEntries(fs.readFileSync(file))[0].crcAt - 6;
		const {status, message} = await withContent(file, flipped(file, method), async () => verdictOf(source));
		t.is(status, 'corrupt');
		t.is(message.split(path.basename(file)).length, 2, 'The file is named once.');
	});
}

const checkedWeights = /\/(?:pytorch_model-|weights_rank|model_world|zero_pp|train_data|shards\/)|(?:last|model)\.pt$/;

// The files of boostr have no checksums.
for (const writer of Object.keys(writers).filter(name => writers[name][0] !== 'boostr')) {
	test.serial(`${writer} refuses an input with a flipped bit, and leaves the old result`, async t => {
		const scene = await setScene(t, writer);
		const file = filesOf(scene.source).find(each => checkedWeights.test(each));
		fs.writeFileSync(file, flipped(file, tensorRanges(file).at(writer.endsWith('deepspeed') ? -1 : 0).start));
		scene.reset('old');
		t.regex(await refusal([...scene.words, '--overwrite']), /wrong (?:CRC-32|SHA-256)/);
		t.is(scene.state(), 'old');
		t.deepEqual(scene.leftovers(), []);
	});
}

// A JSON file is still whole without its last newline.
const lengthOf = (file, data) => file.endsWith('.json') ? Buffer.byteLength(data.toString().trimEnd()) : data.length;

async function missedCuts(source, file, lengths) {
	const data = fs.readFileSync(file);
	const missed = await inTurn(lengths, async length => {
		const verify = async () => verdictOf(source, {quick: true});
		const {status, message} = await withContent(file, data.subarray(0, length), verify);
		return status === 'incomplete' ? [] : `${path.basename(file)} cut to ${length} is ${status}: ${message}`;
	});
	return missed.flat();
}

for (const name of sampleNames) {
	test.serial(`a cut in any file of ${name} is incomplete, even to --quick`, async t => {
		const {source} = sample(t, name);
		const {below} = createRandom(name);
		let cuts = 0;
		const missed = await inTurn(filesOf(source), async file => {
			const whole = lengthOf(file, fs.readFileSync(file));
			const candidates = [0, 1, 3, 8, below(whole), below(whole), whole - 22, whole - 1];
			const lengths = sampleOf(candidates.filter(length => length >= 0 && length < whole), 2, whole);
			cuts += lengths.length;
			return missedCuts(source, file, lengths);
		});
		t.log(`${cuts} cuts`);
		t.deepEqual(missed.flat(), []);
	});
}

for (const [name, inner] of [
	['torch-cuda', ''],
	['torch-legacy', ''],
	['boostr', 'rank_1/model.safetensors'],
	['forge', 'manifest-latest.json'],
]) {
	test.serial(`a cut at ${allOrSampled} bytes of ${inner || name} is incomplete`, async t => {
		const {source} = sample(t, name);
		const file = path.join(source, inner);
		t.deepEqual(await missedCuts(source, file, sampleOf(fs.readFileSync(file).keys(), 25, name)), []);
	});
}

for (const name of [
	'sharded',
	'hf-index',
	'hf-bin',
	'torch-legacy',
	'dcp-2d',
	'dtensor-hsdp',
	'deepspeed-zero3',
	'boostr',
	'forge',
]) {
	test.serial(`a missing data file of ${name} is incomplete, and one that is too long is corrupt`, async t => {
		const {source} = sample(t, name);
		const files = filesOf(source).filter(file => !file.endsWith('.json'));
		const statuses = await inTurn(files, async file => {
			const padded = Buffer.concat([fs.readFileSync(file), Buffer.alloc(3)]);
			const longer = await withContent(file, padded, async () => verdictOf(source));
			const missing = await withContent(file, '', async () => {
				fs.rmSync(file);
				return verdictOf(source);
			});
			return [longer.status, missing.status];
		});
		t.deepEqual(statuses, files.map(file => ['corrupt', file === source ? 'refused' : 'incomplete']));
	});
}
