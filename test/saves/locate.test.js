import path from 'node:path';
import test from 'ava';
import {fixture} from '../helpers/scratch.js';
import {makeTree} from '../helpers/tree.js';
import {locateCheckpoint, openCheckpoint} from '#source/saves/open.js';

// Each has the files that are there, the path that is given, and the format and the path that it leads to.
const layouts = {
	'a rank\'s file': [['s/weights_rank1.safetensors'], 's/weights_rank1.safetensors', 'sharded', 's'],
	'a shard of a model': [['m/model-00001-of-00002.safetensors'], 'm/model-00001-of-00002.safetensors', 'hf', 'm'],
	'a boostr rank\'s file': [
		['c/sharding_meta.json', 'c/rank_1/model.safetensors'],
		'c/rank_1/model.safetensors',
		'boostr',
		'c',
	],
	'OLMo-core\'s step': [['step5/model_and_optim/.metadata'], 'step5', 'dcp', 'step5/model_and_optim'],
	'NeMo-RL\'s step': [['step_5/policy/weights/.metadata'], 'step_5', 'dcp', 'step_5/policy/weights'],
	'a step of verl\'s Megatron back end': [
		['s/actor/model/dist_ckpt/.metadata', 's/actor/model/huggingface/config.json'],
		's',
		'dcp',
		's/actor/model/dist_ckpt',
	],
	'accelerate\'s model directory': [
		['c/pytorch_model_fsdp_0/.metadata', 'c/optimizer_0/.metadata'],
		'c/pytorch_model_fsdp_0',
		'dcp',
		'c',
	],
	'a Trainer\'s DeepSpeed save with a gathered copy': [
		['checkpoint-5/model.safetensors', 'checkpoint-5/global_step5/mp_rank_00_model_states.pt'],
		'checkpoint-5',
		'deepspeed',
		'checkpoint-5',
	],
	'a script\'s own step directory': [['step_5/net.pt', 'step_5/optimizer.pt'], 'step_5', 'torch', 'step_5'],
	'a forge repository': [['r/manifest-latest.json'], 'r', 'forge', 'r/manifest-latest.json'],
};

for (const [title, [files, source, format, data]] of Object.entries(layouts)) {
	test(`${title} leads to the data`, t => {
		const root = makeTree(t, Object.fromEntries(files.map(file => [file, ''])));
		t.like(locateCheckpoint(path.join(root, source)), {format, path: path.join(root, data)});
	});
}

test('a tracker file leads to its step, and not to the highest', t => {
	const root = makeTree(t, {
		'latest_checkpointed_iteration.txt': '100\n',
		'iter_0000100/.metadata': '',
		'iter_0000200/.metadata': '',
	});
	t.is(locateCheckpoint(root).path, path.join(root, 'iter_0000100'));
});

test('several ranks\' files of an unknown layout are not taken for one model', t => {
	t.is(locateCheckpoint(path.join(makeTree(t, {'step_5/rank0.pt': ''}), 'step_5')), undefined);
});

test('a run is told from a checkpoint, and a stale tracker is named', t => {
	const open = files => () => openCheckpoint(makeTree(t, files));
	t.throws(open({'micro_9/': '', 'micro_10/': ''}), {code: 'is-a-run', message: /a run.*micro_10.*`ckptop latest /s});
	t.throws(open({'checkpoints/checkpoint_0/': ''}), {code: 'is-a-run', message: /checkpoints\/checkpoint_0/});
	t.throws(open({'ckpt_1.pt': '', 'ckpt_2.pt': ''}), {code: 'is-a-run', message: /ckpt_2\.pt/});
	t.throws(open({'lr1/checkpoint-4/': ''}), {code: 'is-a-sweep', message: /`ckptop runs /});
	t.throws(open({latest: 'global_step7'}), {message: /names "global_step7", but no such checkpoint/});
});

test('of verl\'s roles the actor is taken, and the message offers the critic', t => {
	const {source, critic} = fixture('dtensor-verl');
	t.regex(openCheckpoint(source).warnings[0], /Took actor.*critic.*\{key/);
	const {weights} = openCheckpoint(source, {key: 'critic'});
	t.deepEqual(weights.map(({name}) => name).toSorted(), Object.keys(critic.weights).toSorted());
	t.throws(() => openCheckpoint(source, {key: 'judge'}), {message: /roles are actor and critic/});
});
