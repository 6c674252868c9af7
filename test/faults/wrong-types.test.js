// A random mutation seldom gives one particular member one particular type. So each top-level member of a file's
// metadata is given each wrong type in turn.
import {Buffer} from 'node:buffer';
import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {inTurn, run} from './helpers/in-process.js';
import {sample, withContent} from './helpers/samples.js';
import {sampleOf} from './helpers/sampling.js';
import {repack} from './helpers/zip.js';
import {readPickle} from '#source/formats/codecs/pickle/read.js';
import {Float, asDict, attributesWith} from '#source/formats/codecs/pickle/values.js';
import {writePickle} from '#source/formats/codecs/pickle/write.js';

const writers = [
	['export', '--dtype', 'f16'],
	['reshard', '--world-size', 1, '--as-run', '--allow', 'frozen-parameters'],
	['reshard', '--world-size', 2, '--to', 'sharded'],
];

function pickleVariants(data, within) {
	const membersOf = root => {
		const holder = within ? asDict(root).get(within) : root;
		return asDict(holder) ?? attributesWith(holder.state, 'worker_states');
	};

	let keys;
	repack(data, pickle => {
		keys = [...membersOf(readPickle(pickle, 'fixture').value).keys()];
		return pickle;
	});
	const wrongValues = [[null], 'x', -1, new Float(Number.NaN), new Map([[null, null]])];
	return keys.flatMap(key => sampleOf(wrongValues, 2, key).map(wrong => repack(data, pickle => {
		const {value} = readPickle(pickle, 'fixture');
		membersOf(value).set(key, wrong);
		return writePickle(value);
	})));
}

function jsonVariants(data) {
	const json = JSON.parse(data);
	const wrongValues = [[null], -1, {toString: 1, valueOf: 1}];
	return Object.keys(json).flatMap(key =>
		sampleOf(wrongValues, 1, key).map(wrong => Buffer.from(JSON.stringify({...json, [key]: wrong}))));
}

for (const [name, inner, within] of [
	['deepspeed-zero1', 'mp_rank_00_model_states.pt'],
	['deepspeed-zero1', 'zero_pp_rank_0_mp_rank_00_optim_states.pt', 'optimizer_state_dict'],
	['dtensor-ws1-plain', 'optim_world_size_1_rank_0.pt'],
	['torch-wrapped', ''],
	['energon-megatron', 'train_dataloader_dprank000.pt', 'dataloader_state_dict'],
	['sharded', 'manifest.json'],
	['hf-index', 'config.json'],
	['boostr', 'sharding_meta.json'],
	['forge', 'manifest-latest.json'],
]) {
	test.serial(`a member of the wrong type in ${name} ${inner} gives a result or a named error`, async t => {
		const {source, out} = sample(t, name);
		const file = path.join(source, inner);
		const variants = (inner.endsWith('.json') ? jsonVariants : pickleVariants)(fs.readFileSync(file), within);
		const tryWriters = async () => inTurn(writers, async words => run([...words, source, out, '--dry-run']));
		const outcomes = await inTurn(variants, async variant => withContent(file, variant, tryWriters));
		t.log(`${variants.length} inputs`);
		t.deepEqual([...new Set(outcomes.flat().map(({code}) => code))].toSorted(), [0, 1]);
	});
}
