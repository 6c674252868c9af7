// What a writer may replace, and what it never does.
import {spawnSync} from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import process from 'node:process';
import test from 'ava';
import {refusal, succeed} from '../faults/helpers/in-process.js';
import {cliPath} from '../helpers/cli.js';
import {copyOfFixture, fixture, snapshot} from '../helpers/scratch.js';
import {makeTree, writeTree} from '../helpers/tree.js';

const exportOver = (destination, source = fixture('hf-bin').source) => ['export', source, destination, '--overwrite'];

const adapterIn = folder => ({[`${folder}adapter_config.json`]: '{}', [`${folder}adapter_model.safetensors`]: ''});
const finalAdapter = {...adapterIn(''), 'training_args.bin': ''};

const notCheckpoints = {
	'a run with its final adapter at the top': {...finalAdapter, ...adapterIn('checkpoint-5/')},
	'an adapter with a copy of another in it': {...finalAdapter, ...adapterIn('best/')},
	'an adapter with somebody\'s own readme': {...finalAdapter, 'README.md': 'How I trained it'},
	'a save of diffusers with a backup in it': {
		'random_states_0.pkl': '',
		'unet/diffusion_pytorch_model.safetensors': '',
		'unet_backup/diffusion_pytorch_model.safetensors': '',
	},
	'other files': {'notes.txt': 'mine'},
	'a project with a model in it': {'model.safetensors': '', 'train.py': 'mine'},
	'code that is named like side files': {'model.safetensors': '', 'dataloader.py': 'mine', 'tokenizer.py': 'mine'},
	'a run': {
		latest: 'global_step2',
		'global_step1/mp_rank_00_model_states.pt': '',
		'global_step2/mp_rank_00_model_states.pt': '',
	},
	'a run with one save': {'checkpoint-5/model.safetensors': '', 'checkpoint-5/trainer_state.json': '{}'},
	'a checkpoint with another inside it': {'.metadata': '', 'best/.metadata': ''},
	'a project with a .metadata file of its own': {'.metadata': 'project_type: app\n', 'main.dart': ''},
	'a workspace with a .metadata directory': {'.metadata/version.ini': '', 'Main.java': ''},
	'a project with code beside its model': {'README.md': '', 'model/model.safetensors': '', 'model/train.py': ''},
	'a repository with one rank\'s file in it': {'.git/HEAD': '', 'weights_rank0.safetensors': '', 'train.py': ''},
};

for (const [title, files] of Object.entries(notCheckpoints)) {
	test(`--overwrite does not replace ${title}`, async t => {
		const out = makeTree(t, files);
		const before = snapshot(out);
		const reason = title.startsWith('a run') ? /is a run/ : /is not one checkpoint or export/;
		t.regex(await refusal(exportOver(out)), reason);
		t.deepEqual(snapshot(out), before);
	});
}

const strangers = [
	'NOTES.md',
	'.env',
	'tokenizer_notes.txt',
	'my_scheduler.json',
	'modeling_ideas.py',
	'adapter_model.safetensors',
	'weights_rank9.safetensors.bak',
	'eval/results.json',
	'empty/',
];

for (const name of ['hf-index', 'hf-trainer', 'sharded', 'dcp-2d', 'dtensor-ws1', 'deepspeed-zero1']) {
	test(`a checkpoint like ${name} is replaced only while every file in it has a role`, async t => {
		const {source, out: destination} = copyOfFixture(t, name);
		fs.renameSync(source, destination);
		for (const stranger of strangers) {
			writeTree(destination, {[stranger]: 'mine'});
			// eslint-disable-next-line no-await-in-loop -- The cases share a destination.
			const said = await refusal(exportOver(destination));
			t.true(said.includes(`it also holds ${stranger})`), `It said: ${said}`);
			fs.rmSync(path.join(destination, stranger.split('/')[0]), {recursive: true});
		}

		await succeed(exportOver(destination));
		t.true(fs.existsSync(path.join(destination, 'model.safetensors')));
	});
}

for (const [name, ...words] of [
	['hf-bin', 'export'],
	['deepspeed-zero1', 'reshard'],
	['dtensor-verl', 'reshard', '--world-size', 1, '--key', 'actor'],
	['energon-ranks', 'reshard', '--world-size', 1],
]) {
	test(`the ${words[0]} of ${name} replaces itself, but only with --overwrite`, async t => {
		const {source, out} = copyOfFixture(t, name);
		await succeed([...words, source, out]);
		const before = snapshot(out);
		t.regex(await refusal([...words, source, out]), /already exists/);
		await succeed([...words, source, out, '--overwrite']);
		t.deepEqual([snapshot(out), fs.readdirSync(path.dirname(out))], [before, ['result']]);
	});
}

test('an export that does not list what it carried is replaced if the input has those very files', async t => {
	const {source, out} = copyOfFixture(t, 'hf-index');
	writeTree(source, {'custom.model': 'carried'});
	await succeed(['export', source, out]);
	fs.rmSync(path.join(out, '.ckptop-carried.json'));
	writeTree(out, {'custom.model': 'changed'});
	t.regex(await refusal(exportOver(out, source)), /it also holds custom\.model/);
	writeTree(out, {'custom.model': 'carried'});
	await succeed(exportOver(out, source));
});

test('a generated model card is replaced, unless it was edited after the save', async t => {
	const out = makeTree(t, {...finalAdapter, 'README.md': '---\nlibrary_name: peft\n---\n\n- PEFT 0.18.0\n'});
	await succeed([...exportOver(out), '--dry-run']);
	const later = new Date(Date.now() + 3_600_000);
	fs.utimesSync(path.join(out, 'README.md'), later, later);
	t.regex(await refusal(exportOver(out)), /it also holds README\.md/);
});

test('one file replaces a whole checkpoint, but not a piece of one', async t => {
	const {source: model, out} = copyOfFixture(t, 'hf-index');
	const shard = fs.readdirSync(model).find(name => name.endsWith('.safetensors'));
	t.regex(await refusal(exportOver(path.join(model, shard))), /it is a part of/);
	await succeed(exportOver(`${out}.safetensors`));
	await succeed(exportOver(`${out}.safetensors`));
});

test('a destination that is, holds or lies inside an input is refused, through links too', async t => {
	const {source, home} = copyOfFixture(t, 'sharded');
	const link = path.join(home, 'link');
	fs.symlinkSync(source, link);
	t.regex(await refusal(exportOver(link, source)), /is the input/);
	t.regex(await refusal(exportOver(path.dirname(source), source)), /holds the input/);
	t.regex(await refusal(['export', link, path.join(source, 'hf')]), /lies inside the input/);
});

for (const [kind, link] of [['symbolic', fs.symlinkSync], ['hard', fs.linkSync]]) {
	test(`a directory that holds an input's file by a ${kind} link is refused`, async t => {
		const {source, out} = copyOfFixture(t, 'hf-trainer');
		const [original, moved] = [source, out].map(directory => path.join(directory, 'model.safetensors'));
		fs.mkdirSync(out);
		fs.renameSync(original, moved);
		link(moved, original);
		t.regex(await refusal(exportOver(out, source)), /holds the input/);
	});
}

test('the model that --config names is not replaced', async t => {
	const {source} = copyOfFixture(t, 'hf-index');
	fs.rmSync(path.join(source, 'generation_config.json'), {force: true});
	const before = snapshot(source);
	t.regex(await refusal([...exportOver(source), '--config', source]), /the input/);
	t.deepEqual(snapshot(source), before);
});

test('the working directory, or one above it, is refused before any work', async t => {
	const {source, out} = copyOfFixture(t, 'hf-index');
	const start = process.cwd();
	t.teardown(() => process.chdir(start));
	fs.mkdirSync(path.join(out, 'inner'), {recursive: true});
	process.chdir(path.join(out, 'inner'));
	t.regex(await refusal(['export', source, '.', '--dry-run']), /working directory/);
	t.regex(await refusal(exportOver('..', source)), /working directory/);
	await succeed(['export', source, 'new']);
});

// Mounts are made in a namespace that ends with the command, so none can be left behind.
const inNamespace = (...words) => spawnSync('unshare', ['--mount', '--map-root-user', ...words], {encoding: 'utf8'});
const testWithMounts = process.env.CI || inNamespace('true').status === 0 ? test : test.skip;

function withBindMount(from, to, words) {
	fs.mkdirSync(to, {recursive: true});
	const script = 'mount --bind "$1" "$2" && shift 2 && exec "$@"';
	return inNamespace('sh', '-c', script, 'sh', from, to, process.execPath, cliPath, ...words).stderr;
}

testWithMounts('an input that is reached through a bind mount is not replaced', t => {
	const {root, source, home} = copyOfFixture(t, 'hf-index');
	const before = snapshot(root);
	const alias = path.join(home, 'alias');
	t.regex(withBindMount(root, alias, exportOver(path.join(alias, path.basename(source)), source)), /is the input/);
	t.deepEqual(snapshot(root), before);
});

testWithMounts('a destination that is or holds a bind mount is refused before any work', t => {
	const {source, out} = copyOfFixture(t, 'hf-index');
	const volume = makeTree(t);
	const mountPoint = path.join(out, 'with space');
	t.regex(withBindMount(volume, mountPoint, ['export', source, mountPoint, '--dry-run']), /is a mount point/);
	t.regex(withBindMount(volume, mountPoint, [...exportOver(out, source), '--dry-run']), /holds the mount point/);
});
