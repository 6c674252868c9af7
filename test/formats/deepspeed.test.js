import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {editArchive, load} from '../helpers/archives.js';
import {ckptopJson, refuses} from '../helpers/cli.js';
import {digested, slotsOf} from '../helpers/engine.js';
import {bytesOf, f32, readModel} from '../helpers/safetensors.js';
import {copyOfFixture} from '../helpers/scratch.js';
import {writeTree} from '../helpers/tree.js';
import {Global, lookUp, tuple} from '#source/codecs/pickle/values.js';
import {Storage} from '#source/codecs/torch/storage.js';
import {viewOf} from '#source/codecs/torch/views.js';
import {openCheckpoint} from '#source/trainers/open.js';

for (const [name, warning] of [['deepspeed-zero2', /all 2 param groups/], ['deepspeed-zero3', /does not load frozen weights/]]) {
	test(`${name} becomes a universal checkpoint with the same masters and moments, and a warning of the loader's faults`, async t => {
		const {source, out, weights, optimizer} = copyOfFixture(t, name);
		const {notes, warnings} = await ckptopJson(['reshard', source, out]);
		t.regex(notes.join(' '), /"load_universal": true/);
		t.regex(warnings.join(' '), warning);
		t.is(fs.readFileSync(path.join(out, 'latest_universal'), 'utf8'), 'global_step2');

		const universal = openCheckpoint(out);
		t.deepEqual(await digested(universal.weights), weights);
		t.like(await digested(universal.optimizer.map(({tensor}) => tensor)), slotsOf(optimizer));
	});
}

test('a NaN in stage 3\'s padding is not scanned, and one beside it is', async t => {
	const {source} = copyOfFixture(t, 'deepspeed-zero3');
	const file = path.join(source, 'zero_pp_rank_2_mp_rank_00_optim_states.pt');
	const model = path.join(source, 'zero_pp_rank_0_mp_rank_00_model_states.pt');
	// With the last parameter one element shorter, the last element of the last rank's partition is padding.
	await editArchive(model, root => {
		const shapes = lookUp(root, 'param_shapes').at(-1).entries;
		t.deepEqual(shapes.get('down.bias').arguments, [tuple(6)]);
		shapes.set('down.bias', tuple(5));
	});
	const poison = async fromEnd => editArchive(file, root => {
		const {storage} = viewOf(lookUp(root, 'optimizer_state_dict', 'fp32_flat_groups').at(-1), file, 'group');
		const data = fs.readFileSync(file).subarray(storage.offset, storage.offset + storage.length);
		data.writeFloatLE(Number.NaN, data.length - (4 * fromEnd));
		storage.content = {kind: 'bytes', data};
	});

	await poison(1);
	t.like(await ckptopJson(['verify', source]), {status: 'ok'});
	await poison(2);
	t.like(await ckptopJson(['verify', source], {code: 1}), {status: 'non-finite', problems: [{tensor: 'down.bias', rank: 2}]});
});

test('a buffer in half precision is widened, as by zero_to_fp32', async t => {
	const {source, out} = copyOfFixture(t, 'deepspeed-zero3');
	await editArchive(path.join(source, 'zero_pp_rank_0_mp_rank_00_model_states.pt'), root => {
		const storage = new Storage('', new Global('torch', 'BFloat16Storage'), 'cpu', 6);
		storage.content = {kind: 'bytes', data: bytesOf(Uint16Array.of(0x3F_80, 0xC0_00, 0, 0x3F_00, 0x40_40, 0x80_00))};
		lookUp(root, 'module', 'scale').arguments[0] = storage;
	});
	await ckptopJson(['export', source, out]);
	t.deepEqual(readModel(out).scale, f32([6], [1, -2, 0, 0.5, 3, -0]));
});

test('nested in a Trainer\'s directory, it needs the Trainer\'s marker', async t => {
	const {source, home, weights} = copyOfFixture(t, 'deepspeed-zero1');
	const outer = path.join(home, 'checkpoint-2');
	fs.cpSync(source, path.join(outer, 'global_step2'), {recursive: true});
	t.like(await ckptopJson(['verify', outer], {code: 1}), {status: 'incomplete', problems: [{file: 'trainer_state.json'}]});
	writeTree(outer, {'trainer_state.json': '{"global_step": 2, "log_history": [{"loss": 3.5}, {"eval_loss": 4}]}'});
	t.like(await ckptopJson(['inspect', outer, '--digest']), {format: 'deepspeed', loss: 3.5, weights});
});

const parallel = {
	'model-parallel': names => names.map(name => [name, name.replace('mp_rank_00', 'mp_rank_01')]),
	'pipeline-parallel': ([name]) => [[name, 'layer_01-model_00-model_states.pt']],
	'expert-parallel': ([name]) => [[name, 'layer_0_expert_1_mp_rank_00_model_states.pt']],
};

for (const [kind, copies] of Object.entries(parallel)) {
	test(`a ${kind} layout is verified by checksum, and refused by name`, async t => {
		const {source, out} = copyOfFixture(t, 'deepspeed-zero1');
		const added = copies(fs.readdirSync(source)).map(names => names.map(name => path.join(source, name)));
		for (const [from, to] of added) {
			fs.copyFileSync(from, to);
		}

		t.like(await ckptopJson(['verify', source]), {status: 'ok', evidence: 'crc32'});
		await refuses(t, ['export', source, out], new RegExp(kind));

		const [[, file]] = added;
		const {storage} = viewOf([...lookUp(load(file), 'module').entries.values()][0], file, 'weight');
		fs.writeFileSync(file, fs.readFileSync(file).fill(1, storage.offset, storage.offset + 4));
		t.like(await ckptopJson(['verify', source], {code: 1}), {status: 'corrupt', problems: [{file: path.basename(file)}]});
	});
}
