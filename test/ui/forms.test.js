import test from 'ava';
import {makeTree} from '../helpers/tree.js';
import {fakeInspection, fakePlan, fakeResuming} from './helpers/bundle.js';
import {fakeRun, root} from './helpers/fakes.js';
import {renderApp} from './helpers/render-app.js';
import {types} from '#source/api/define/types.js';
import {exportCommand} from '#source/api/export.js';
import {mention} from '#source/core/mentions.js';

const exportsRoot = `${root}-exports`;
const small = {width: 80, height: 24};
const times = (count, key) => Array.from({length: count}, () => key);

const worldSizeIn = words => Number(words[words.indexOf('--world-size') + 1]) || undefined;

function reshardPlan(words) {
	const worldSize = worldSizeIn(words);
	return fakePlan({shares: times(worldSize, 1024), resume: fakeResuming(worldSize, {ready: true, first: []})});
}

async function openWizard(t, {resuming, ...inspection}, settings = {}) {
	const answers = {
		inspect: () => fakeInspection(inspection),
		resume: words => fakeResuming(worldSizeIn(words), {saved_world_size: inspection.world_size ?? 2, ...resuming}),
		reshard: reshardPlan,
		...settings.answers,
	};
	const app = await renderApp(t, fakeRun([100]), {...settings, answers});
	await app.press('s');
	return app;
}

const reshardTo = (size, flags = '') =>
	`reshard ${root}/micro_100 ${exportsRoot}/resumed-100-ws${size} --world-size ${size} --as-run${flags}`;

async function openExport(t, inspection, settings = {}) {
	const answers = {inspect: () => fakeInspection(inspection), ...settings.answers};
	const app = await renderApp(t, fakeRun([100, 200]), {...settings, answers});
	await app.press('e');
	return app;
}

test('the export form opens filled in, shows the dry run, and starts the command that it shows', async t => {
	const app = await openExport(t);
	const command = `export ${root}/micro_200 ${exportsRoot}/micro_200`;
	await app.shows('48 B in 1 file, 2 tensors', 'needs 128 MiB of 8 GiB', `$ ckptop ${command}`, 'model.safetensors');
	t.is(app.asked.at(-1), `${command} --dry-run`);
	t.regex(await app.press('enter'), /q quit/);
	t.deepEqual(app.watch.commands, [command]);
});

test('Enter before the plan is back starts the job when it comes, unless the form has changed', async t => {
	const [hasty, fickle] = [await openExport(t), await openExport(t)];
	await hasty.press('down', 'right', 'enter');
	t.deepEqual(await hasty.queued(), [`export ${root}/micro_200 ${exportsRoot}/micro_200 --dtype bfloat16`]);
	await fickle.press('down', 'right', 'enter', 'right');
	await fickle.shows('--dtype float16', '2 tensors');
	t.deepEqual(fickle.watch.jobs, []);
});

test('marked checkpoints are exported each to a directory of its own', async t => {
	const app = await renderApp(t, fakeRun([100, 200]));
	await app.press(' ', ' ', 'e', 'enter');
	const commands = ['micro_100', 'micro_200'].map(name => `export ${root}/${name} ${exportsRoot}/${name}`);
	t.deepEqual(await app.queued(2), commands);
	t.notRegex(app.screen, /marked/);
});

test('a refusal appears in the form before anything starts, and overwriting asks first', async t => {
	const home = makeTree(t, {'exports/old/': ''});
	const error = `It exists. Use ${mention('overwrite')}, ${mention('to', 'dcp')} or ${mention('offRoot')}.`;
	const refusal = {error, errorCode: 'destination-exists'};
	const refuse = words => words.includes('--overwrite') ? fakePlan() : refusal;
	const app = await openExport(t, {}, {answers: {export: refuse}});
	await app.press('ctrl+u', ...`${root}/inside`, 'enter');
	await app.shows('That is in the watched directory');
	await app.press('ctrl+u');
	await app.send({type: 'paste', text: `${home}/e`});
	await app.press('tab', 'tab');
	await app.shows('exports/old/', '✖ It exists. Use "Overwrite", "Format: dcp" or --off-root.', 'try again');
	await app.press('up', 'up', 'right', 'enter');
	await app.shows('Replace what is there?', '▸ Cancel', 'exports/old');
	t.deepEqual(app.watch.jobs, []);
	await app.press('y');
	t.deepEqual(app.watch.commands, [`export ${root}/micro_200 ${home}/exports/old --overwrite`]);
	t.regex(app.screen, /q quit/);
});

test('Tab shows the directories that match, and what is typed meanwhile comes after the completion', async t => {
	const home = makeTree(t, {'exports-a/': '', 'exports-b/': '', 'example.txt': ''});
	const app = await openExport(t, {}, {options: {exportsDir: home}, width: 160});
	await app.press('ctrl+w', 'e', 'x', 'tab');
	await app.shows(`${home}/exports- `, 'exports-a/  exports-b/');
	await app.press('b', 'tab', 'x');
	t.regex(await app.shows(`${home}/exports-b/x`), /▸ Destination/);
});

test('a job that only lacks room can be queued', async t => {
	const refusal = {error: 'Too little.', errorCode: 'not-enough-disk'};
	const app = await openExport(t, {}, {answers: {export: () => refusal}});
	await app.shows('✖ Too little.', 'Enter queues it');
	await app.press('enter');
	t.is(app.watch.jobs.length, 1);
});

test('where sbatch is on the PATH, a form offers to run on Slurm', async t => {
	const app = await openExport(t, {}, {hasSlurm: true});
	t.notRegex(await app.shows(/Slurm +\[no]/, '$ ckptop export'), /--slurm/);
	await app.edit('Slurm', 'right');
	await app.shows(/Slurm +no +\[yes]/, '--slurm');
});

test('the export form shows the family, and what is renamed, split and dropped', async t => {
	const mapping = {
		summary: 'Qwen3MoeForCausalLM: 96 split, 1 dropped',
		changes: [{kind: 'split', count: 96, from: ['gate_up_proj'], to: ['gate_proj', 'up_proj']}],
		dropped: [{name: 'lm_head.weight', reason: 'tied'}],
	};
	const app = await openExport(t, {}, {answers: {export: () => fakePlan({mapping})}});
	t.regex(await app.shows(mapping.summary, '96 split: gate_up_proj → gate_proj, up_proj'), /lm_head.weight \(tied\)/);
});

test('a prefix is asked for only when the command cannot choose one', async t => {
	const refusal = {error: `Choose with ${mention('stripPrefix')}.`, errorCode: 'ambiguous-prefix'};
	const answer = words => words.includes('--strip-prefix') ? fakePlan() : refusal;
	const app = await openExport(t, {}, {answers: {export: answer}});
	await app.shows('✖ Choose with "Strip prefix".');
	await app.edit('Strip prefix', ...'policy.', 'enter');
	t.regex(String(await app.queued()), /--strip-prefix policy\.$/);
});

test('for an adapter the form offers the merge, and asks for an alpha that is not recorded', async t => {
	const adapter = {rank: 8, alpha: null, targets: ['q_proj'], base: 'org/base', holds_base: false, variants: []};
	const app = await openExport(t, {adapter});
	await app.shows(/Merge LoRA +\[no]/, /Adapter only +\[no]/);
	t.regex(await app.edit('Merge LoRA', 'right'), /Base +org\/base/);
	t.notRegex(app.screen, /Adapter only/);
	await app.press('down', ...'org/other', 'down', '1', '6', 'enter');
	const flags = '--merge-lora --base org/other --lora-alpha 16';
	t.deepEqual(await app.queued(), [`export ${root}/micro_200 ${exportsRoot}/micro_200-merged ${flags}`]);
});

test('for a Megatron save the form can derive the config, and any save can go to another format', async t => {
	const app = await openExport(t, {trainer: 'megatron'}, {width: 120});
	await app.shows('needed to convert from megatron');
	await app.edit('Derive config', 'right');
	t.notRegex(await app.shows('--derive-config'), /Config {2}|Raw/);
	await app.press('right');
	await app.edit('Format', 'right', 'right', 'enter');
	t.deepEqual(await app.queued(), [`export ${root}/micro_200 ${exportsRoot}/micro_200-dcp --to dcp`]);
});

test('a destination that is a URL of no known scheme is refused in the form', async t => {
	const app = await openExport(t);
	await app.press('ctrl+u', ...'gs://b/x', 'enter');
	t.notRegex(await app.shows('gs:// URL'), /Overwrite/);
	t.deepEqual(app.watch.jobs, []);
});

test('three marked checkpoints are averaged in their own dtype, with a bar for each weight', async t => {
	const app = await renderApp(t, fakeRun([100, 200, 300, 400]));
	await app.press(' ', 'j', ' ', ' ', 'a');
	await app.shows('average 3 checkpoints', /micro_100 +■+·* +33\.3%/, '[as the inputs]', '2 tensors');
	await app.press('right');
	await app.shows(/micro_100 .* 16\.7%/, /micro_200 .* 33\.3%/, /micro_400 .* 50\.0%/);
	await app.edit('Dtype', 'left', 'left', 'enter');
	const sources = [100, 200, 400].map(step => `${root}/micro_${step}`).join(' ');
	const flags = `--output ${exportsRoot}/average-100-400-wma --method wma --dtype float32`;
	t.deepEqual(await app.queued(), [`average --checkpoints ${sources} ${flags}`]);
});

test('the average form checks an alpha and custom weights as they are typed', async t => {
	const app = await renderApp(t, fakeRun([100, 200]));
	await app.press('a', 'right', 'right', 'down', 'x');
	await app.shows('Alpha: It must be a number.');
	await app.press('backspace', '2');
	await app.shows(/Alpha: .* must be from 0 to 1/);
	await app.press('up', 'left', 'left', 'down', '1');
	await app.shows(/Weights: .* but there are 2 checkpoints/);
	await app.press(',', '3');
	t.regex(await app.shows('--weights 1,3'), /micro_200 .* 75\.0%/);
});

test('the reshard wizard goes back a step and keeps what was typed', async t => {
	const app = await openWizard(t, {world_size: 3, resuming: {ready: false}});
	await app.shows('saved by 3', 'rank 1');
	t.regex(await app.press('0'), /World size: It must be a whole number/);
	await app.press('backspace', '5');
	await app.shows('rank 4');
	t.regex(await app.press('enter', 'right'), /Drop optimizer +no +\[yes].*not lossless/s);
	t.regex(await app.press('escape'), /1 of 4.*World size +5/s);
	t.regex(await app.press('enter'), /\[yes]/);
	t.regex(await app.press('left', 'enter'), /3 of 4.*resumed-100-ws5/s);
	await app.press('enter');
	await app.shows(/optimizer +│ exact/, '4 of 4');
	await app.press('enter');
	t.deepEqual(await app.queued(), [reshardTo(5)]);

	await app.shows('The job goes on if you leave');
	app.watch.endJob({state: 'done', results: [reshardPlan(['--world-size', '5'])]});
	await app.shows('Nothing is needed first', '--resume \'a b\'');
	await app.press('f');
	t.deepEqual(app.copied, ['--resume \'a b\'']);
});

test('keys typed before the metadata is read act afterwards, and the review is whole at 80 by 24', async t => {
	const app = await openWizard(t, {format: 'dtensor', reshards_to: 'dtensor'}, small);
	await app.press('1', '6', 'enter', 'enter', 'enter');
	t.regex(await app.shows('4 of 4', '--resume', /rng +│ copied/), /component.*dataloader +│ reset.*└─+┴/s);
});

test('Escape leaves the wizard even while the metadata is being read', async t => {
	const never = Promise.race([]);
	const app = await renderApp(t, fakeRun([100, 200]), {answers: {inspect: () => never, resume: () => never}});
	t.regex(await app.press('s', 'x'), /Reading the metadata/);
	t.regex(await app.press('escape'), /q quit/);
	t.deepEqual(app.asked.map(command => command.split(' ')[0]), ['inspect', 'resume']);
});

test('many ranks with the same share take one line', async t => {
	const app = await openWizard(t, {world_size: 1024});
	t.regex(await app.shows('ranks 0-511'), /1 KiB/);
});

test('the wizard lets every loss that DeepSpeed would cause be accepted at once', async t => {
	const error = `It loses ${mention('allow', 'stage3-groups')} and ${mention('allow', 'frozen-parameters')}.`;
	const reshard = words => words.includes('--allow') ? reshardPlan(words) : {error, errorCode: 'frozen-parameters'};
	const app = await openWizard(t, {format: 'deepspeed', reshards_to: 'universal'}, {answers: {reshard}});
	await app.shows('[universal]');
	await app.press('enter');
	await app.shows(/Allow +\[nothing]/, 'It loses');
	await app.press('right', ...times(3, 'enter'));
	t.deepEqual(await app.queued(), [reshardTo(1, ' --allow frozen-parameters --allow stage3-groups')]);
});

test('the wizard offers Energon state only the sizes that divide its workers', async t => {
	const app = await openWizard(t, {format: 'energon', reshards_to: 'energon', valid_world_sizes: [1, 2, 4]});
	await app.shows(/World size +\[1] +2 +4 *│/);
	await app.press('left', ...times(4, 'enter'));
	t.deepEqual(await app.queued(), [reshardTo(4)]);
});

test('for a save that loads at any size the wizard gives the flags, and then offers conversions', async t => {
	const resuming = {ready: true, first: [], can_reshard: false};
	const app = await openWizard(t, {format: 'dcp', reshards_to: null, resuming}, small);
	await app.shows('Nothing is needed first', '[nothing]', '--resume');
	await app.press('ctrl+f');
	t.deepEqual(app.copied, ['--resume \'a b\'']);
	t.regex(await app.press('enter'), /q quit/);
	await app.press('s', 'down', 'right', 'right', 'enter');
	await app.shows('export micro_100', '[torch]');
	await app.press('escape', 's', 'down', 'left', ...times(4, 'enter'));
	t.deepEqual(await app.queued(), [reshardTo(1, ' --to sharded')]);
});

test('any row says how to resume from it, at the size that is typed', async t => {
	const answers = {resume: words => fakeResuming(worldSizeIn(words))};
	const app = await renderApp(t, fakeRun([100]), {answers});
	await app.press('r');
	await app.shows('Nothing is needed first', /dataloader +│ reset/);
	await app.press('1', '6');
	await app.shows('Not ready', '$ ckptop reshard a b');
	t.is(app.asked.at(-1), `resume ${root}/micro_100 --world-size 16 --quick`);
});

test('a small pane says how many fields it hides', async t => {
	const app = await openExport(t, {}, {width: 40, height: 10});
	t.regex(await app.shows('2 tensors'), /export micro_200 +\+5 fields\n.*Destination.*\n.*Dtype.*\n.*Format/);
	t.notRegex(await app.resize(100, 30), /\+\d fields/);
});

test('a new option of a command gets a field, checked by its type', async t => {
	exportCommand.options.blockSize = {type: types.count, help: 'values in a block'};
	exportCommand.options.imatrix = {type: types.switch, group: 'Quantising', needs: ['blockSize'], help: 'weigh them'};
	t.teardown(() => {
		delete exportCommand.options.blockSize;
		delete exportCommand.options.imatrix;
	});
	const app = await openExport(t, {}, {height: 40});
	t.regex(await app.edit('Block size', 'x'), /Values in a block\..*Block size: It must be a whole number/s);
	t.notRegex(await app.press('backspace', '3', '2'), /Imatrix/);
	await app.edit('More options', 'right');
	await app.edit('Imatrix', 'right');
	await app.edit('Verify', 'right', 'enter');
	t.regex(String(await app.queued()), /micro_200 --no-verify --block-size 32 --imatrix$/);
});

test('Ctrl-Y copies the command line of each job', async t => {
	const app = await renderApp(t, fakeRun([100, 200]));
	await app.press('A', 'e', 'ctrl+y');
	await app.shows('Sent 2 command lines');
	const lines = ['micro_100', 'micro_200'].map(name => `ckptop export ${root}/${name} ${exportsRoot}/${name}`);
	t.deepEqual(app.copied, [lines.join('\n')]);
});

test('a method that merges asks for a base, and its weights do not reach an average', async t => {
	const app = await renderApp(t, fakeRun([100, 200]), {answers: {merge: () => fakePlan()}});
	await app.press('a', ...times(5, 'right'));
	await app.shows('merge 2 checkpoints', 'Base: Name the model');
	await app.press('down', ...'/base', 'down', ...'2,3');
	await app.shows('--weights 2,3');
	await app.press('up', 'up', 'left', 'left');
	t.notRegex(await app.shows('average 2 checkpoints', '--method sqrt'), /2,3/);
	await app.press('right', 'right');
	await app.shows('--method ties');
	await app.press('enter');
	const flags = `--output ${exportsRoot}/ties-100-200 --method ties --base /base --weights 1,1`;
	t.deepEqual(await app.queued(), [`merge --checkpoints ${root}/micro_100 ${root}/micro_200 ${flags}`]);
});

test('the export form names a GGUF file after its quantisation', async t => {
	const app = await openExport(t);
	await app.press('down', 'down', 'right', 'down', 'right', 'right', 'right');
	await app.shows('--to gguf', '--quantize q4_k_m');
	await app.press('enter');
	const file = `${exportsRoot}/micro_200-q4_k_m.gguf`;
	t.deepEqual(await app.queued(), [`export ${root}/micro_200 ${file} --to gguf --quantize q4_k_m`]);
});
