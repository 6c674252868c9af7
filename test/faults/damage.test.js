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
import {setScene} from './helpers/scene.js';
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

	return file.includes('/shards/') ? [{start: 0, end: data.length}] : zipEntries(data).filter(({name, start, end}) => name.includes('/data/') && end > start);
}

const withChecksums = ['sharded', 'hf-bin', 'torch-wrapped', 'torch-views', 'dcp-2d', 'dcp-accelerate', 'dtensor-hsdp', 'dtensor-ws1', 'deepspeed-zero1', 'deepspeed-zero3', 'energon-megatron', 'forge'];

for (const name of withChecksums) {
	test.serial(`a flipped bit in any tensor of ${name} is corrupt, and the file is named`, async t => {
		const {source} = sample(t, name);
		const {below, pick} = createRandom(name);
		const flips = filesOf(source).flatMap(file => tensorRanges(file).map(({start, end}) => ({file, at: pick([start, end - 1, start + below(end - start)])})));
		const missed = await inTurn(flips, async ({file, at}) => {
			const {status, message} = await withContent(file, flipped(file, at), async () => verdictOf(source));
			return status === 'corrupt' && message.includes(path.basename(file)) ? [] : `${file} at ${at} is ${status}`;
		});
		t.log(`${flips.length} flips`);
		t.true(flips.length > 0);
		t.deepEqual(missed.flat(), []);
	});
}

test.serial('a flipped bit in any byte of a torch file, be it header or padding, never gives other weights', async t => {
	const {source, weights} = sample(t, 'torch-cuda');
	const outcomes = await inTurn(fs.readFileSync(source).keys(), async at => {
		const {code, stdout} = await withContent(source, flipped(source, at), async () => run(['inspect', source, '--digest', '--json']));
		return code === 0 ? JSON.stringify(JSON.parse(stdout).weights) : 'refused';
	});
	t.log(`${outcomes.length} flips`);
	t.deepEqual(new Set(outcomes), new Set(['refused', JSON.stringify(weights)]));
});

for (const writer of ['export', 'export to one file', 'average', 'reshard of sharded', 'reshard of dtensor', 'reshard of deepspeed', 'redist', 'to-safetensors']) {
	test.serial(`${writer} refuses an input with a flipped bit, and leaves the old result`, async t => {
		const scene = await setScene(t, writer);
		const file = filesOf(scene.source).find(each => /\/(?:pytorch_model-|weights_rank|model_world|zero_pp|train_data|shards\/)|(?:last|model)\.pt$/.test(each));
		fs.writeFileSync(file, flipped(file, tensorRanges(file).at(writer.endsWith('deepspeed') ? -1 : 0).start));
		scene.reset('old');
		t.regex(await refusal([...scene.words, '--overwrite']), /wrong (?:CRC-32|SHA-256)/);
		t.is(scene.state(), 'old');
		t.deepEqual(scene.leftovers(), []);
	});
}

// Less its last newline, a JSON file is whole.
const lengthOf = (file, data) => file.endsWith('.json') ? Buffer.byteLength(data.toString().trimEnd()) : data.length;

async function missedCuts(source, file, lengths) {
	const data = fs.readFileSync(file);
	const missed = await inTurn(lengths, async length => {
		const {status, message} = await withContent(file, data.subarray(0, length), async () => verdictOf(source, {quick: true}));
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
			const lengths = [0, 1, 3, 8, below(whole), below(whole), whole - 22, whole - 1].filter(length => length >= 0 && length < whole);
			cuts += lengths.length;
			return missedCuts(source, file, lengths);
		});
		t.log(`${cuts} cuts`);
		t.deepEqual(missed.flat(), []);
	});
}

for (const [name, inner] of [['torch-cuda', ''], ['torch-legacy', ''], ['boostr', 'rank_1/model.safetensors'], ['forge', 'manifest-latest.json']]) {
	test.serial(`a cut at every byte of ${inner || name} is incomplete`, async t => {
		const {source} = sample(t, name);
		const file = path.join(source, inner);
		t.log(`${fs.statSync(file).size} cuts`);
		t.deepEqual(await missedCuts(source, file, fs.readFileSync(file).keys()), []);
	});
}

for (const name of ['sharded', 'hf-index', 'hf-bin', 'torch-legacy', 'dcp-2d', 'dtensor-hsdp', 'deepspeed-zero3', 'boostr', 'forge']) {
	test.serial(`a data file of ${name} that is missing is incomplete, and one that is too long is corrupt`, async t => {
		const {source} = sample(t, name);
		const files = filesOf(source).filter(file => !file.endsWith('.json'));
		const statuses = await inTurn(files, async file => {
			const longer = await withContent(file, Buffer.concat([fs.readFileSync(file), Buffer.alloc(3)]), async () => verdictOf(source));
			const missing = await withContent(file, '', async () => {
				fs.rmSync(file);
				return verdictOf(source);
			});
			return [longer.status, missing.status];
		});
		t.deepEqual(statuses, files.map(file => ['corrupt', file === source ? 'refused' : 'incomplete']));
	});
}
