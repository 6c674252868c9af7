import test from 'ava';
import {
	enclosingSave, groupSaveFiles, mayBeSaveFile, parseSaveName, stepFromName, trainerSeries,
} from '#source/saves/names.js';

test('steps are read from the names that trainers use, but not from accelerate\'s count of saves', t => {
	const steps = {
		'step-4': 4,
		global_step_5: 5,
		global_step6: 6,
		'checkpoint-7': 7,
		micro_8: 8,
		iter_0000009: 9,
		'epoch=1-step=10.ckpt': 10,
		checkpoint_11: undefined,
		timestep12: undefined,
	};
	for (const [name, step] of Object.entries(steps)) {
		t.is(stepFromName(name), step, `for ${name}`);
	}
});

const names = [
	['checkpoint-12', 'step', 12, 'checkpoint-#', true],
	['checkpoint-12-hf', 'step', 12, 'checkpoint-#-hf', false],
	['checkpoint-12.bak', 'step', 12, 'checkpoint-#.bak', false],
	['best-checkpoint-12', 'step', 12, 'best-checkpoint-#', false],
	['tmp-checkpoint-12', 'staging', 12, 'checkpoint-#', true],
	['checkpoint_3', 'counter', 3, 'checkpoint_#', true],
	['eval_step_100', 'step', 100, 'eval_step_#', false],
	['iter_0000100', 'step', 100, 'iter_#', true],
	['epoch=1-step=40-v1.ckpt', 'step', 40, 'epoch=#-step=#.ckpt', true],
	['epoch=3-val_loss=0.720.ckpt', 'numbered', 3, 'epoch=#-val_loss=#.ckpt', true],
	['epoch=3-step=4_best.ckpt', 'step', 4, 'epoch=#-step=#_best.ckpt', false],
	['ckpt_0200.pt', 'numbered', 200, 'ckpt_#.pt', true],
	['epoch.001.pt', 'numbered', 1, 'epoch.#.pt', true],
	['llama3_step_3.pt', 'step', 3, 'llama3_step_#.pt', false],
	['model-7b', 'other', undefined, undefined, false],
	['last.ckpt', 'other', undefined, undefined, false],
];

for (const [name, kind, number, series, isExact] of names) {
	test(`${name} is read as ${kind}, ${isExact ? 'exactly as' : 'not as'} a trainer names a save`, t => {
		t.deepEqual(parseSaveName(name), {kind, number, series, isExact});
	});
}

test('copies, exports and second models are not in the trainer\'s series', t => {
	t.deepEqual(trainerSeries(['checkpoint-4', 'checkpoint-4-hf', 'x-checkpoint-2', 'eval_step_4']), ['checkpoint-#']);
	t.deepEqual(trainerSeries(['model_step_4.pt', 'opt_step_4.pt', 'teacher_step_4.pt']), ['model_step_#.pt']);
	t.deepEqual(trainerSeries(['gpt_step_4.pt', 'gpt_ema_step_4.pt', 'gpt_step_4_good.pt']), ['gpt_step_#.pt']);
	t.deepEqual(trainerSeries(['checkpoint-4-hf', 'checkpoint-8-hf']), []);
});

test('the files of one save are grouped under its weights', t => {
	const groups = groupSaveFiles([
		'epoch.001.pt',
		'epoch.001.opt.pt',
		'epoch.002.pt',
		'model_step_4.safetensors',
		'opt_step_4.pt',
		'teacher_step_4.safetensors',
		'model_0100.pt',
		'optim_0100_rank0.pt',
		'meta_0100.json',
		'opt_step_9.pt',
		'gpt_step_9.pt',
		'model0200.pt',
		'opt0200.pt',
		'gpt_30.pt',
		'ema_30.pt',
		'optimizer_30.pt',
		'last.pt',
		'last.pt.optim',
	]);
	t.deepEqual(Object.fromEntries(groups), {
		'epoch.001.pt': ['epoch.001.opt.pt'],
		'model_step_4.safetensors': ['opt_step_4.pt'],
		'model0200.pt': ['opt0200.pt'],
		'gpt_30.pt': ['optimizer_30.pt'],
		'last.pt': ['last.pt.optim'],
		'model_0100.pt': ['meta_0100.json', 'optim_0100_rank0.pt'],
	});
});

test('a tracker or a piece of a final model is not a save', t => {
	const files = ['latest_train_state.pt', 'optimizer.pt', 'model-00001-of-00002.safetensors', 'a.txt', 'last.ckpt'];
	t.deepEqual(files.filter(name => mayBeSaveFile(name)), ['last.ckpt']);
});

test('a part leads to the save around it', t => {
	t.is(enclosingSave('/run/global_step_1/critic'), '/run/global_step_1');
	t.is(enclosingSave('/run/global_step_1/actor/model/huggingface'), '/run/global_step_1');
	t.is(enclosingSave('s3://bucket/step_5/policy/weights'), 's3://bucket/step_5');
	t.is(enclosingSave('/exports/model'), '/exports/model');
});

test('adam_N.pt is an optimizer, but a model that is named for its optimizer is not', t => {
	const groups = groupSaveFiles(['model_4.pt', 'adam_4.pt', 'model_adam_4.pt', 'adam_5.pt', 'sgd_5.pt']);
	t.deepEqual(Object.fromEntries(groups), {'model_4.pt': ['adam_4.pt']});
});
