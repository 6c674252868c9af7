import path from 'node:path';
import test from 'ava';
import {fixture} from '../helpers/scratch.js';
import {makeTree} from '../helpers/tree.js';
import {locateCheckpoint, openCheckpoint} from '#source/trainers/open.js';
import {stepFromName} from '#source/formats/step.js';

const layouts = [
	['a rank\'s file', ['micro_1/weights_rank1.safetensors'], 'micro_1/weights_rank1.safetensors', 'sharded', 'micro_1'],
	['a shard of a model', ['m/model-00001-of-00002.safetensors'], 'm/model-00001-of-00002.safetensors', 'hf', 'm'],
	['a boostr rank\'s file', ['c/sharding_meta.json', 'c/rank_1/model.safetensors'], 'c/rank_1/model.safetensors', 'boostr', 'c'],
	['OLMo-core\'s step', ['step5/model_and_optim/.metadata'], 'step5', 'dcp', 'step5/model_and_optim'],
	['NeMo-RL\'s step', ['step_5/policy/weights/.metadata'], 'step_5', 'dcp', 'step_5/policy/weights'],
	['accelerate\'s model directory', ['c/pytorch_model_fsdp_0/.metadata', 'c/optimizer_0/.metadata'], 'c/pytorch_model_fsdp_0', 'dcp', 'c'],
	['a Trainer\'s DeepSpeed save with a gathered copy', ['checkpoint-5/model.safetensors', 'checkpoint-5/global_step5/mp_rank_00_model_states.pt'], 'checkpoint-5', 'deepspeed', 'checkpoint-5'],
	['a script\'s own step directory', ['step_5/net.pt', 'step_5/optimizer.pt'], 'step_5', 'torch', 'step_5'],
	['a forge repository', ['r/manifest-latest.json'], 'r', 'forge', 'r/manifest-latest.json'],
];

for (const [title, files, source, format, data] of layouts) {
	test(`${title} leads to the data`, t => {
		const root = makeTree(t, Object.fromEntries(files.map(file => [file, ''])));
		t.like(locateCheckpoint(path.join(root, source)), {format, path: path.join(root, data)});
	});
}

test('a tracker file leads to its step, and not to the highest', t => {
	const root = makeTree(t, {'latest_checkpointed_iteration.txt': '100\n', 'iter_0000100/.metadata': '', 'iter_0000200/.metadata': ''});
	t.is(locateCheckpoint(root).path, path.join(root, 'iter_0000100'));
});

test('several ranks\' files of an unknown layout are not taken for one model', t => {
	t.is(locateCheckpoint(path.join(makeTree(t, {'step_5/rank0.pt': ''}), 'step_5')), undefined);
});

test('a run is told from a checkpoint, and a stale tracker is named', t => {
	t.throws(() => openCheckpoint(makeTree(t, {'micro_9/': '', 'micro_10/': ''})), {message: /looks like a run.*micro_10/});
	t.throws(() => openCheckpoint(makeTree(t, {latest: 'global_step7'})), {message: /names "global_step7", but no such checkpoint/});
});

test('of verl\'s roles the actor is taken, and the message offers the critic', t => {
	const {source, critic} = fixture('dtensor-verl');
	t.regex(openCheckpoint(source).warnings[0], /Took actor.*critic.*--key/);
	t.deepEqual(openCheckpoint(source, {key: 'critic'}).weights.map(({name}) => name).toSorted(), Object.keys(critic.weights).toSorted());
	t.throws(() => openCheckpoint(source, {key: 'judge'}), {message: /roles are actor and critic/});
});

test('steps are read from the names that trainers use, but not from accelerate\'s count of saves', t => {
	const names = ['step-4', 'global_step_5', 'global_step6', 'checkpoint-7', 'micro_8', 'iter_0000009', 'epoch=1-step=10.ckpt', 'checkpoint_11', 'timestep12'];
	t.deepEqual(names.map(name => stepFromName(name)), [4, 5, 6, 7, 8, 9, 10, undefined, undefined]);
});
