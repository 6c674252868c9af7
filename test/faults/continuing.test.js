// Conversions that are killed and run again. Work is cut so finely here that a tiny model has hundreds of steps.
import {Buffer} from 'node:buffer';
import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {tinyModel} from '../helpers/gguf.js';
import {f32, safetensors} from '../helpers/safetensors.js';
import {rotTime, runWith} from '../helpers/saves.js';
import {snapshot} from '../helpers/scratch.js';
import {makeTree} from '../helpers/tree.js';
import {inTurn, refusal, run, succeed} from './helpers/in-process.js';
import {failWith} from './helpers/intercept.js';
import {createRandom} from './helpers/mutate.js';
import {isExhaustive, range} from './helpers/sampling.js';
import {sample} from './helpers/samples.js';
import {isStaging, writers} from './helpers/scene.js';
import {granularity} from '#source/engine/steps.js';

Object.assign(granularity, {stepElements: 256, batchPieces: 2, batchElements: 256, flushBytes: 1});

const isOutputWrite = ({name, file}) => name === 'write' && /\.ckptop-staging-[^/]+\/output\//.test(file);

/**
Runs a command, which dies at its write of output with the number `at`: from then on it can do nothing more. With
`isLost`, the power is cut, and each write that it picks, of those that were not synced, turns to zeros.
*/
async function runUntil(root, words, {at, isLost} = {}) {
	let unsynced = [];
	let writes = 0;
	let isDead = false;
	const outcome = await run([...words, '--json'], {
		root,
		hook(operation) {
			const {name, file, parameters} = operation;
			isDead ||= isOutputWrite(operation) && writes === at;
			if (isDead) {
				return failWith('EIO', operation);
			}

			writes += Number(isOutputWrite(operation));
			unsynced = unsynced.filter(write => name !== 'sync' || write.file !== file);
			if (name === 'write') {
				unsynced.push({file, length: parameters[0].length, position: parameters[1]});
			}

			return operation.proceed();
		},
	});
	for (const {file, length, position} of unsynced.filter(({file}) => isDead && fs.existsSync(file) && isLost?.())) {
		const descriptor = fs.openSync(file, 'r+');
		fs.writeSync(descriptor, Buffer.alloc(length), 0, length, position);
		fs.closeSync(descriptor);
	}

	return {...outcome, writes, result: JSON.parse(outcome.stdout)};
}

const moreWriters = {
	'export of DCP, with a cast': ['dcp-2d', (source, out) => ['export', source, out, '--raw', '--dtype', 'float16']],
	'export to torch': ['hf-bin', (source, out) => ['export', source, out, '--to', 'torch']],
	'export to DCP': ['hf-bin', (source, out) => ['export', source, out, '--to', 'dcp']],
	'export to FP8': ['hf-bin', (source, out) => ['export', source, out, '--quantize', 'fp8-dynamic']],
};

/** A model of one layer, whose matrices span several of a quantiser's blocks. */
function layerModel(t, seed) {
	const {below} = createRandom(seed);
	const matrix = () => f32([260, 32], range(260 * 32).map(() => (below(2001) - 1000) / 1000));
	const names = ['up', 'down', 'gate'].map(name => `model.layers.0.mlp.${name}_proj.weight`);
	const tensors = Object.fromEntries(names.map(name => [name, matrix()]));
	return makeTree(t, {'model.safetensors': safetensors(tensors), 'config.json': '{"model_type": "unlisted"}'});
}

const ofLayers = wordsFor => t => {
	const home = makeTree(t, {'out/': ''});
	const out = path.join(home, 'out/result');
	return {home, out, words: wordsFor(['a', 'b', 'base'].map(seed => layerModel(t, seed)), out)};
};

const ofSample = ([name, wordsFor]) => t => {
	const {home, source, out} = sample(t, name);
	return {home, out, words: wordsFor(source, out)};
};

const scenes = {
	...Object.fromEntries(Object.entries({...writers, ...moreWriters}).map(([name, each]) => [name, ofSample(each)])),
	'export to FP8': ofLayers(([model], out) => ['export', model, out, '--quantize', 'fp8-block']),
	'export to GGUF'(t) {
		const {source, out} = tinyModel(t);
		return {home: path.dirname(out), out, words: ['export', source, out, '--quantize', 'q8_0']};
	},
	'merge by TIES': ofLayers(([a, b, base], out) =>
		['merge', a, b, '--method', 'ties', '--base', base, '--weights', '1,1', '--density', 0.3, '--output', out]),
};

const varying = new Set(['seconds', 'peak_rss_kb', 'memory_needed', 'memory_available', 'disk_free', 'kept_bytes']);

// Sums are added up in the order in which the workers finish.
const figuresOf = result => JSON.stringify(result, (key, value) =>
	varying.has(key) ? undefined : (typeof value === 'number' ? value.toPrecision(10) : value));

for (const [writer, setScene] of Object.entries(scenes)) {
	test.serial(`${writer} gives the same bytes after kills and power cuts at random points`, async t => {
		const {home, out, words} = setScene(t);
		const parent = path.dirname(out);
		const {below} = createRandom(writer);
		const whole = await runUntil(home, words);
		t.is(whole.code, 0, `It said: ${whole.stderr}`);
		const expected = snapshot(parent);
		await inTurn(range(isExhaustive ? 12 : 1), async () => {
			fs.rmSync(parent, {recursive: true});
			fs.mkdirSync(parent);
			const first = 1 + below(whole.writes - 1);
			const kills = [{at: first}, {at: below(whole.writes - first), isLost: () => below(2) === 0}];
			const runs = await inTurn([...kills, {}], async kill =>
				runUntil(home, [...words, '--jobs', 1 + below(3)], kill));
			const context = `killed at ${kills.map(({at}) => at).join(' and ')} of ${whole.writes}`;
			t.deepEqual(runs.map(({code}) => code), [1, 1, 0], context);
			t.deepEqual(snapshot(parent), expected, context);
			t.is(figuresOf(runs[2].result), figuresOf(whole.result), context);
			t.notRegex(runs.map(({stderr}) => stderr).join(''), /afresh/, context);
			// Each kill may lose the batches that were under way or not yet flushed.
			const repeated = runs.reduce((sum, {writes}) => sum + writes, 0) - whole.writes;
			t.true(repeated <= 20, `${context}: ${repeated} writes were repeated`);
		});
	});
}

/** An export of a `sharded` save that was killed half way. `prepare` may first change the save. */
async function halfExported(t, {prepare} = {}) {
	const {home, root} = runWith(t, [100, {rows: 8192}]);
	const source = path.join(root, 'micro_100');
	const file = path.join(source, 'weights_rank0.safetensors');
	const out = path.join(home, 'out');
	const words = ['export', source, out, '--jobs', 1];
	prepare?.(file);
	await runUntil(home, words, {at: 20});
	const stagings = () => fs.readdirSync(home).filter(name => isStaging(name)).map(name => path.join(home, name));
	return {home, root, source, file, out, words, stagings};
}

const flipAt = (file, position) => {
	const data = fs.readFileSync(file);
	data[position] ^= 1;
	fs.writeFileSync(file, data);
};

test.serial('status and a dry run show what is kept, and the run that goes on says so', async t => {
	const {root, out, words, stagings} = await halfExported(t);
	const {kept_work: [kept], summary} = await succeed(['status', root]);
	t.like(kept, {command: 'export', dst: out, path: stagings()[0]});
	t.true(kept.kept_bytes > 0 && kept.kept_bytes < kept.bytes);
	t.regex(summary, /export interrupted, .* kept/);
	t.like(await succeed([...words, '--dry-run']), {kept_bytes: kept.kept_bytes});

	const {stdout, stderr} = await run([...words, '--json']);
	t.like(JSON.parse(stdout), {kept_bytes: kept.kept_bytes});
	t.regex(stderr, /^Continuing from kept work/m);
	t.deepEqual(stagings(), []);
	t.like(await succeed(['status', root]), {kept_work: []});
});

test.serial('what a merge has measured is not measured again', async t => {
	const {home, words} = scenes['merge by TIES'](t);
	const wholeReads = async () => {
		const reads = [];
		await run(words, {
			root: path.dirname(home),
			hook(operation) {
				reads.push(operation);
				return operation.proceed();
			},
		});
		const beforeWriting = reads.slice(0, reads.findIndex(operation => isOutputWrite(operation)));
		fs.rmSync(path.join(home, 'out/result'), {recursive: true});
		return beforeWriting.filter(({name, parameters}) => name === 'read' && parameters[0].length === 260 * 32 * 4);
	};

	t.notDeepEqual(await wholeReads(), []);
	await runUntil(home, words, {at: 20});
	t.deepEqual(await wholeReads(), []);
});

test.serial('damage in what was read before the kill is still found', async t => {
	const {words, stagings} = await halfExported(t, {prepare: file => flipAt(file, 400)});
	t.regex(await refusal(words), /Continuing.*wrong SHA-256/s);
	t.deepEqual(stagings(), []);
});

test.serial('a NaN in what was kept is still refused, and counted once', async t => {
	const values = range(8192).map(index => index === 3 || index === 8000 ? Number.NaN : index);
	const home = makeTree(t, {'in.safetensors': safetensors({weight: f32([8192], values)})});
	const words = ['export', path.join(home, 'in.safetensors'), path.join(home, 'out.safetensors')];
	await runUntil(home, words, {at: 20});
	t.regex(await refusal(words), /Continuing.*holds 2 NaNs in weight/s);
});

test.serial('work is not kept from an input that was repaired in place, though its time is as it was', async t => {
	const flipInPlace = file => {
		flipAt(file, 400);
		fs.utimesSync(file, rotTime, rotTime);
	};

	const {file, words} = await halfExported(t, {prepare: flipInPlace});
	flipInPlace(file);
	const {code, stdout, stderr} = await run([...words, '--json']);
	t.is(code, 0);
	t.is(JSON.parse(stdout).kept_bytes, undefined);
	t.regex(stderr, /^Removed .*weights_rank0\.safetensors has changed/);
});

test.serial('a pin is no change of the input, but another option is', async t => {
	const {source, words, stagings} = await halfExported(t);
	await succeed(['pin', source]);
	const dryRun = await succeed([...words, '--dry-run']);
	t.true(dryRun.kept_bytes > 0);
	const cast = await succeed([...words, '--dtype', 'float16']);
	t.is(cast.kept_bytes, undefined);
	t.deepEqual(stagings(), []);
});

test.serial('kept output that has been cut short is not used', async t => {
	const {source, out, words, stagings} = await halfExported(t);
	fs.truncateSync(path.join(stagings()[0], 'output/model.safetensors'), 1000);
	const result = await succeed(words);
	t.is(result.kept_bytes, undefined);
	t.like(await succeed(['diff', source, out]), {equal: true});
});

/** Where the first write of output that `isWanted` picks goes, in a command that then dies some writes later. */
async function killAfterWrite(home, words, isWanted) {
	let found;
	let writesSince = 0;
	await run([...words, '--jobs', 1], {
		root: home,
		hook(operation) {
			const {file, parameters} = operation;
			if (isOutputWrite(operation)) {
				found ??= isWanted(parameters[0].length) ? {file, position: parameters[1]} : undefined;
				writesSince += Number(found !== undefined);
			}

			return writesSince > 9 ? failWith('EIO', operation) : operation.proceed();
		},
	});
	return found;
}

const ofLargeSave = wordsFor => t => {
	const {home, root} = runWith(t, [100, {rows: 8192}]);
	const out = path.join(home, 'out');
	return {home, out, words: wordsFor(path.join(root, 'micro_100'), out)};
};

const isWindow = length => length === 256 * 4;

for (const [part, setScene, isWanted] of [
	['a tensor', ofLargeSave((source, out) => ['export', source, out]), isWindow],
	['a zip\'s header', ofLargeSave((source, out) => ['export', source, out, '--to', 'torch']), length => length > 0],
	['a file in a manifest', ofLargeSave((source, out) => ['reshard', source, out, '--world-size', 1]), isWindow],
	['the scales of FP8', scenes['export to FP8'], length => length === 4],
]) {
	test.serial(`a bit that flips in ${part} while it is kept is found, and the job starts afresh`, async t => {
		const {home, out, words} = setScene(t);
		await succeed(words);
		const expected = snapshot(out);
		fs.rmSync(out, {recursive: true});
		const {file, position} = await killAfterWrite(home, words, isWanted);
		flipAt(file, position);

		const {code, stdout, stderr} = await run([...words, '--json']);
		t.is(code, 0);
		t.regex(stderr, /had kept has since been damaged/);
		t.is(JSON.parse(stdout).kept_bytes, undefined);
		t.deepEqual(snapshot(out), expected);
		t.deepEqual(fs.readdirSync(path.dirname(out)).filter(name => isStaging(name)), []);
	});
}

test.serial('a neighbour leaves kept work alone until it is a week old', async t => {
	const {home, source, stagings} = await halfExported(t);
	await succeed(['export', source, path.join(home, 'first')]);
	const eightDaysAgo = new Date(Date.now() - (8 * 24 * 3_600_000));
	fs.utimesSync(path.join(stagings()[0], 'progress'), eightDaysAgo, eightDaysAgo);
	const {stderr} = await run(['export', source, path.join(home, 'second')]);
	t.regex(stderr, /^Removed .* a week has passed/);
	t.deepEqual(stagings(), []);
});

test.serial('status removes kept work whose save was rotated away', async t => {
	const {root, source, stagings} = await halfExported(t);
	fs.rmSync(source, {recursive: true});
	t.like(await succeed(['status', root]), {kept_work: []});
	t.deepEqual(stagings(), []);
});

test.serial('kept work gives way to an output that needs its space, but only if that then fits', async t => {
	const {home, stagings} = await halfExported(t);
	const larger = path.join(runWith(t, [200, {rows: 32_768}]).root, 'micro_200');
	const elsewhere = ['export', larger, path.join(makeTree(t, {}), 'out')];
	const {bytes} = await succeed([...elsewhere, '--dry-run']);
	const {statfsSync} = fs;
	let free = 0;
	fs.statfsSync = target => ({...statfsSync(target), bavail: Math.floor(free / statfsSync(target).bsize)});
	t.teardown(() => Object.assign(fs, {statfsSync}));
	t.regex(await refusal(elsewhere), /Not enough disk/);

	free = bytes - 1000;
	await succeed([...elsewhere, '--dry-run']);
	t.is(stagings().length, 1);
	const {code, stderr} = await run(elsewhere);
	t.is(code, 0);
	t.true(stderr.includes(`to ${home}/out had kept, since its disk space is needed`));
	t.deepEqual(stagings(), []);
});
