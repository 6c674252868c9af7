// A random mutation seldom meets one member with one type, so each member that a reader looks at first gets each in turn.
import {Buffer} from 'node:buffer';
import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {inTurn, run} from './helpers/in-process.js';
import {sample, withContent} from './helpers/samples.js';
import {repack} from './helpers/zip.js';
import {readPickle} from '#source/codecs/pickle/read.js';
import {Float, asDict, attributesWith} from '#source/codecs/pickle/values.js';
import {writePickle} from '#source/codecs/pickle/write.js';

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
	return keys.flatMap(key => [[null], 'x', -1, new Float(Number.NaN), new Map([[null, null]])].map(wrong => repack(data, pickle => {
		const {value} = readPickle(pickle, 'fixture');
		membersOf(value).set(key, wrong);
		return writePickle(value);
	})));
}

function jsonVariants(data) {
	const json = JSON.parse(data);
	return Object.keys(json).flatMap(key => [[null], -1, {toString: 1, valueOf: 1}].map(wrong => Buffer.from(JSON.stringify({...json, [key]: wrong}))));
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
		const writers = [['export', '--dtype', 'f16'], ['reshard', '--world-size', 1], ['reshard', '--world-size', 2, '--to', 'sharded']];
		const outcomes = await inTurn(variants, async variant => withContent(file, variant, async () => inTurn(writers, async words => run([...words, source, out, '--dry-run']))));
		t.log(`${variants.length} inputs`);
		t.deepEqual([...new Set(outcomes.flat().map(({code}) => code))].toSorted(), [0, 1]);
	});
}
