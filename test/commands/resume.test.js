import {execFileSync} from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import {crc32} from 'node:zlib';
import test from 'ava';
import {ckptop, ckptopJson} from '../helpers/cli.js';
import {fixturePath} from '../helpers/formats.js';
import {writeTrainerSave} from '../helpers/runs.js';
import {makeTree} from '../helpers/tree.js';
import {logEvents, rowsOf} from '../logs/helpers/events.js';
import {redistribute} from '#source/saves/energon-state.js';
import {divideBatch} from '#source/saves/resume-facts.js';
import {llamaFactory} from '#source/saves/trainers/llama-factory.js';

/** A directory with copies of fixtures, written an hour ago. `parts` maps a place in it to a fixture's path. */
function homeWith(t, parts) {
	const home = fs.realpathSync(makeTree(t));
	for (const [place, fixture] of Object.entries(parts)) {
		fs.cpSync(fixturePath(fixture), path.join(home, place), {recursive: true});
	}

	const then = new Date(Date.now() - 3_600_000);
	for (const name of fs.readdirSync(home, {recursive: true})) {
		fs.utimesSync(path.join(home, name), then, then);
	}

	return home;
}

/** The words that a shell makes of a line. */
const shellWords = line => execFileSync('sh', ['-c', String.raw`printf '%s\0' ${line}`])
	.toString().split('\0').slice(0, -1);
const runPrinted = async command => ckptopJson(shellWords(command).slice(1));
const refusal = async words => ckptopJson(words, {code: 1});
const read = (...parts) => fs.readFileSync(path.join(...parts), 'utf8');

test('a verl run needs a reshard first, whose command gives a run that the flags resume', async t => {
	const home = homeWith(t, {'lr 3e-4; (a,b)': 'dtensor-verl/run'});
	const run = path.join(home, 'lr 3e-4; (a,b)');
	const before = fs.readdirSync(home, {recursive: true});
	t.like(await ckptopJson(['resume', run]), {ready: true, world_size: 2, components: {rng: 'exact'}});
	const advice = await refusal(['resume', run, '--world-size', 3]);
	t.deepEqual(fs.readdirSync(home, {recursive: true}), before);

	const newRun = `${run}-exports/resumed-2-ws3`;
	const flags = ['trainer.resume_mode=auto', `trainer.default_local_dir='${newRun}'`];
	t.like(advice, {ready: false, flags, components: {optimizer: 'exact', rng: 'copied', dataloader: 'exact'}});
	t.deepEqual(shellWords(advice.quoted_flags), flags);

	const {resume, lossless} = await runPrinted(advice.first[0].command);
	t.like({lossless, ...resume}, {lossless: false, ready: true, flags, path: `${newRun}/global_step_2`});
	t.is(read(newRun, 'latest_checkpointed_iteration.txt'), '2');
	t.like(await ckptopJson(['resume', newRun, '--world-size', 3]), {ready: true, flags});
});

test('a destination from which verl would read no step, or another, is refused with the right one', async t => {
	const home = homeWith(t, {run: 'dtensor-verl/run'});
	const reshard = (dst, ...flags) =>
		['reshard', path.join(home, 'run/global_step_2'), path.join(home, dst), '--world-size', 1, ...flags];
	const wrong = {resumed: 'resumed/global_step_2', 'new/global_step_3': 'new/global_step_2'};
	for (const [dst, right] of Object.entries(wrong)) {
		// eslint-disable-next-line no-await-in-loop
		t.like(await refusal(reshard(dst)), {code: 'wrong-destination', expected: path.join(home, right)});
	}

	t.like(await refusal(reshard('new/global_step_2', '--as-run')), {code: 'wrong-destination'});
	t.deepEqual(fs.readdirSync(home), ['run']);

	const {resume} = await ckptopJson(reshard('new/global_step_2', '--drop-optimizer'));
	t.deepEqual(resume.flags, [
		'trainer.resume_mode=resume_path',
		`trainer.resume_from_path=${home}/new/global_step_2`,
		'actor_rollout_ref.actor.checkpoint.load_contents=[model,extra]',
		'critic.checkpoint.load_contents=[model,extra]',
	]);
});

test('the SFT trainer of verl takes the first step in a path, so no directory above may name one', async t => {
	const home = homeWith(t, {global_step_2: 'dtensor-verl/run/global_step_2/critic'});
	const reshard = dst => ['reshard', `${home}/global_step_2`, `${home}/${dst}`, '--world-size', 1, '--as-run'];
	t.like(await refusal(reshard('global_step_2-ws1')), {code: 'wrong-destination'});
	t.like(await ckptopJson(reshard('new')), {resume: {ready: true, path: `${home}/new/global_step_2`}});
});

test('one role of verl is resharded under any name, but is no run', async t => {
	const home = homeWith(t, {run: 'dtensor-verl/run'});
	const words = ['reshard', `${home}/run/global_step_2/actor`, `${home}/out`, '--world-size', 1];
	t.like(await refusal([...words, '--as-run']), {code: 'option-not-applicable'});
	t.like(await ckptopJson(words), {resume: {ready: false, flags: []}});
});

test('a sharded checkpoint in a new run has a manifest that verifies', async t => {
	const out = path.join(makeTree(t), 'out');
	const source = fixturePath('dcp-fsdp2/step_2');
	const {resume} = await ckptopJson(['reshard', source, out, '--to', 'sharded', '--world-size', 2, '--as-run']);
	t.deepEqual(resume.flags, ['--resume', `${out}/micro_2`]);
	t.like(await ckptopJson(['verify', `${out}/micro_2`]), {status: 'ok', evidence: 'sha256'});
});

test('the Trainer needs nothing, and keeps its global batch where that divides', async t => {
	const save = fixturePath('hf-trainer/run/checkpoint-3');
	const two = await ckptopJson(['resume', save, '--world-size', 2]);
	const batch = ['--per_device_train_batch_size', '1', '--gradient_accumulation_steps', '1'];
	t.like(two, {ready: true, flags: ['--resume_from_checkpoint', save, ...batch]});
	t.like(two.components, {rng: 'reset', dataloader: 'exact'});
	t.like(await ckptopJson(['resume', save, '--world-size', 3]), {ready: true, components: {dataloader: 'reset'}});
	t.deepEqual(divideBatch({global: 96, micro: 5}, 4), {micro: 4, accumulation: 6});
});

test('a save that is damaged or holds only weights gets no flags', async t => {
	const home = homeWith(t, {micro_2: 'sharded/run/checkpoints/micro_2'});
	const file = path.join(home, 'micro_2/weights_rank1.safetensors');
	const bytes = fs.readFileSync(file);
	bytes[bytes.length - 3]++;
	fs.writeFileSync(file, bytes);
	const weightsOnly = fixturePath('native/torchtitan-llama/run/checkpoint/step-20');
	const [damaged, bare] = [await refusal(['resume', path.dirname(file)]), await refusal(['resume', weightsOnly])];
	t.like(damaged, {ready: false, quoted_flags: '', python: null});
	t.regex(damaged.first[0].reason, /corrupt/);
	t.like(bare, {ready: false, quoted_flags: ''});
	t.regex(bare.first[0].reason, /optimizer state/);
	t.like(await refusal(['resume', path.join(home, 'absent')]), {code: 'not-found'});
	t.like(await ckptop(['resume', weightsOnly, '--world-size', 0]), {code: 2});
});

test('DeepSpeed\'s losses are told before the reshard, refused by it, and still told after it', async t => {
	const home = homeWith(t, {run: 'deepspeed-zero3/run'});
	const {first: [{command}, loss], components} = await refusal(['resume', `${home}/run`, '--world-size', 2]);
	t.like({...loss, ...components}, {allow: 'frozen-parameters', weights: 'reset'});

	const words = shellWords(command).slice(1);
	t.like(await refusal(words), {code: 'frozen-parameters'});
	const {lossless, resume, dst} = await ckptopJson([...words, '--allow', 'frozen-parameters']);
	t.false(lossless);
	t.true(resume.deepspeed_config.checkpoint.load_universal);
	const later = await ckptopJson(['resume', dst, '--world-size', 5]);
	t.like(later, {python: resume.python, components: {weights: 'reset'}});
});

test('torchtitan passes over a step that has no index, so that raises no alert about resuming', async t => {
	const step = 'native/torchtitan-llama/run/checkpoint/step-20';
	const home = homeWith(t, {'run/step-20': step, 'run/step-40/__0_0.distcp': `${step}/__0_0.distcp`});
	const {stdout} = await ckptop(['status', `${home}/run`, '--json']);
	t.deepEqual(JSON.parse(stdout).alerts.map(({kind}) => kind).filter(kind => kind !== 'overdue'), ['stalled']);
});

test('a DCP save that is only named as torchtitan names them gets none of its flags', async t => {
	const home = homeWith(t, {'step-2': 'dcp-fsdp2/step_2'});
	t.like(await ckptopJson(['resume', `${home}/step-2`, '--world-size', 7]), {ready: true, quoted_flags: ''});
});

for (const place of ['run', 'run/dataloader']) {
	test(`Energon's state in Megatron's layout under ${place} is redistributed with a copy of the save`, async t => {
		const state = `${place}/iter_0000020/mp_rank_00`;
		const home = homeWith(t, {run: 'native/megatron-qwen2/run', [state]: 'energon-megatron/state'});
		const words = ['reshard', `${home}/run/iter_0000020`, `${home}/new`, '--world-size', 1];
		t.like(await refusal(words), {code: 'wrong-destination', expected: `${home}/new/iter_0000020`});

		const {resume, num_workers: workers} = await ckptopJson([...words, '--as-run']);
		const flags = ['--load', `${home}/new`, '--ckpt-step', '20', '--dataloader-save', `${home}/new`];
		t.deepEqual(resume.flags.slice(0, 8), [...flags, '--num-workers', String(workers)]);
		t.is(fs.readdirSync(`${home}/new/iter_0000020/mp_rank_00`).length, 1);
		t.is(read(home, 'new/latest_checkpointed_iteration.txt'), '20');
		t.like(await ckptopJson(['verify', `${home}/new`]), {status: 'ok'});
	});
}

test('Energon\'s state beside a save must be redistributed, by the command that is printed', async t => {
	const home = homeWith(t, {'run/step_2': 'dcp-fsdp2/step_2', 'run/energon/step_2': 'energon-ranks/state'});
	const save = `${home}/run/step_2`;
	const {saved_world_size: saved} = await ckptopJson(['resume', save]);
	const {first} = await refusal(['resume', save, '--world-size', 2 * saved]);
	const {dst, world_size: ranks} = await runPrinted(first[0].command);
	t.is(ranks, 4);
	t.is(fs.readdirSync(dst).length, 4);
	t.like(await ckptopJson(['resume', save, '--world-size', 2 * saved]), {ready: true});

	// The trainer has saved that step again.
	const state = `${home}/run/energon/step_2`;
	const later = new Date(Date.now() + 5000);
	fs.utimesSync(path.join(state, fs.readdirSync(state)[0]), later, later);
	t.like(await refusal(['resume', save, '--world-size', 2 * saved]), {ready: false});
});

test('a directory of Energon\'s state in Megatron\'s layout lists and redistributes', async t => {
	const home = homeWith(t, {'state/iter_0000020/mp_rank_00': 'energon-megatron/state'});
	await ckptopJson(['redist', `${home}/state/iter_0000020`, `${home}/out`, '--new-world-size', 1]);
	t.deepEqual(fs.readdirSync(`${home}/out`), ['train_dataloader_dprank000.pt']);
	t.like(await ckptopJson(['verify', `${home}/state/iter_0000020`]), {status: 'ok'});
});

function openRlhfRun(t) {
	const saves = ['_actor', '_critic'].flatMap(role => [1, 2, 3].map(step => `ckpt/${role}/global_step${step}`));
	const fixtureOf = save => `trainers/deepspeed-pipeline/run/${path.basename(save)}`;
	const home = homeWith(t, Object.fromEntries(saves.map(save => [save, fixtureOf(save)])));
	fs.writeFileSync(`${home}/ckpt/_actor/latest`, 'global_step3');
	fs.writeFileSync(`${home}/ckpt/_critic/latest`, 'global_step3');
	return {home, root: `${home}/ckpt`};
}

test('OpenRLHF\'s critic is pinned, restored and released with its actor', async t => {
	const {home, root} = openRlhfRun(t);
	const {dst, twin} = await ckptopJson(['pin', `${root}/_actor/global_step1`]);
	t.is(twin, `${root}/_critic-kept/global_step1`);

	await ckptopJson(['restore', dst, `${home}/again/_actor`]);
	t.is(read(home, 'again/_critic/latest'), 'global_step1');
	const flags = ['--ckpt.load_enable', '--ckpt.path', `${home}/again`];
	t.like(await ckptopJson(['resume', `${home}/again`]), {ready: true, flags});

	await ckptopJson(['pin', `${root}/_actor/global_step1`, '--undo']);
	t.false(fs.existsSync(twin));
});

test('OpenRLHF\'s critic is pruned with its actor, and neither is while a critic that stays is bad', async t => {
	const {root} = openRlhfRun(t);
	const prune = async () => ckptopJson(['prune', root, '--keep-last', 1, '--yes']);
	const file = `${root}/_critic/global_step3/mp_rank_00_model_states.pt`;
	const bytes = fs.readFileSync(file);
	fs.truncateSync(file, 100);
	t.like(await prune(), {bytes: 0});

	fs.writeFileSync(file, bytes);
	fs.writeFileSync(`${root}/_critic/global_step2/notes.txt`, 'mine');
	const {deleted} = await prune();
	t.deepEqual(deleted.map(({name}) => name), ['global_step1', '../_critic/global_step1']);
	for (const role of ['_actor', '_critic']) {
		t.deepEqual(fs.readdirSync(`${root}/${role}`), ['global_step2', 'global_step3', 'latest']);
	}
});

test('OpenRLHF\'s critic is resharded with its actor, into the folders where it looks', async t => {
	const home = homeWith(t, {'ckpt/_actor': 'deepspeed-zero2/run', 'ckpt/_critic': 'deepspeed-zero1/run'});
	const words = ['reshard', `${home}/ckpt/_actor/global_step2`, `${home}/new`];
	t.like(await refusal(words), {code: 'wrong-destination', expected: `${home}/new/_actor`});
	const {resume} = await ckptopJson([...words, '--as-run']);
	t.deepEqual(resume.flags, ['--ckpt.load_enable', '--ckpt.path', `${home}/new`, '--ds.use_universal_ckpt']);
	t.is(read(home, 'new/_critic/latest_universal'), 'global_step2');
});

test('a save from after a divergence, or an unfinished one, is answered with the last good save', async t => {
	const root = makeTree(t);
	for (const step of [100, 200, 300, 400]) {
		writeTrainerSave(root, step, {age: 1000 - step});
	}

	const lossAt = step => step < 220 ? 1.6 + (0.02 * Math.sin(step)) : 5.6;
	const start = (Date.now() / 1000) - 1000;
	logEvents(path.join(root, 'runs/a'), rowsOf(1, 450, step => ({time: start + step, loss: lossAt(step)})));
	fs.truncateSync(`${root}/checkpoint-400/model.safetensors`, 20);
	const warningOn = async step => {
		const {stderr} = await ckptop(['resume', `${root}/checkpoint-${step}`]);
		return stderr;
	};

	t.regex(await warningOn(300), /checkpoint-300 verifies, but comes after the trouble.* is checkpoint-200/);
	t.regex(await warningOn(400), /last good save.* is checkpoint-200/);
	t.is(await warningOn(200), '');
});

/** Turns a switch on in the pickle of a training_args.bin, and mends the archive's checksums. */
function switchOn(file, name) {
	const bytes = fs.readFileSync(file);
	const entry = bytes.indexOf('PK\u0001\u0002');
	const start = bytes.indexOf('\u0080\u0002c', 0, 'latin1');
	const oldSum = Uint8Array.from(bytes.subarray(entry + 16, entry + 20));
	bytes[bytes.indexOf(0x89, bytes.indexOf(name) + name.length + 2)] = 0x88;
	const sum = crc32(bytes.subarray(start, start + bytes.readUInt32LE(entry + 20)));
	for (let at = bytes.indexOf(oldSum); at !== -1; at = bytes.indexOf(oldSum)) {
		bytes.writeUInt32LE(sum, at);
	}

	fs.writeFileSync(file, bytes);
}

test('with auto_find_batch_size, the flags keep the batch that was found, and turn the search off', async t => {
	const save = path.join(homeWith(t, {'checkpoint-3': 'hf-trainer/run/checkpoint-3'}), 'checkpoint-3');
	switchOn(`${save}/training_args.bin`, 'auto_find_batch_size');
	const state = JSON.parse(read(save, 'trainer_state.json'));
	fs.writeFileSync(`${save}/trainer_state.json`, JSON.stringify({...state, train_batch_size: 6}));
	const {flags} = await ckptopJson(['resume', save, '--world-size', 2]);
	t.is(
		flags.slice(2).join(' '),
		'--per_device_train_batch_size 3 --gradient_accumulation_steps 1 --auto_find_batch_size False',
	);
});

test('LLaMA-Factory gets a path as YAML text, and resumes a reward model only with LoRA', t => {
	const resume = (...names) => llamaFactory.resume({path: '/run #2/checkpoint-3', names});
	t.deepEqual(resume().flags, ['resume_from_checkpoint="/run #2/checkpoint-3"']);
	t.is(resume('value_head.safetensors').first.length, 1);
	const {flags} = resume('value_head.safetensors', 'adapter_config.json');
	t.is(flags[1], 'adapter_name_or_path="/run #2/checkpoint-3"');
});

for (const [worldSize, fsdpSize] of [[3, -1], [6, 2]]) {
	test(`verl's flags for a hybrid mesh on ${worldSize} ranks set fsdp_size to ${fsdpSize}`, async t => {
		const home = homeWith(t, {run: 'dtensor-hsdp/run'});
		const words = ['reshard', `${home}/run/global_step_2`, `${home}/new`, '--world-size', worldSize, '--as-run'];
		const {resume: {flags}} = await ckptopJson(words);
		t.deepEqual(
			flags.filter(flag => flag.includes('fsdp_size')),
			['actor', 'ref'].map(role => `actor_rollout_ref.${role}.fsdp_config.fsdp_size=${fsdpSize}`),
		);
	});
}

test('the sizes that Energon\'s state allows are those of the whole job', t => {
	const state = {worldSize: 2, details: {valid_world_sizes: [1, 2, 3, 6]}};
	const error = t.throws(() => redistribute(state, 4, 8), {code: 'invalid-world-size'});
	t.regex(error.message, /may be 2, 4, 6, 12\./);
});
