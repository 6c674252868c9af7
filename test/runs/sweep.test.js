import path from 'node:path';
import test from 'ava';
import {makeTree} from '../helpers/tree.js';
import {findRuns} from '#source/runs/sweep.js';

const layouts = {
	'a sweep of the Trainer, without its logs, pins and exports': [
		['lr2', 'lr10', 'lr2-kept', 'lr2-exports', 'wandb'].map(folder => `${folder}/checkpoint-5/`),
		['lr2', 'lr10'],
	],
	'the versions of Lightning': [
		['0/checkpoints/last.ckpt', '1/checkpoints/epoch=1.ckpt', '2/hparams.yaml'].map(name => `logs/version_${name}`),
		['logs/version_0', 'logs/version_1'],
	],
	'runs that have a number in their names': [['model_1/ckpt_10.pt', 'model_2/ckpt_10.pt'], ['model_1', 'model_2']],
	'a run with its final model': [['a/checkpoint-5/', 'a/config.json', 'a/model.safetensors'], ['a']],
	'a run itself': [['checkpoint-5/', 'other/checkpoint-5/'], ['']],
	'a run whose saves are folders with one file': [['gpt_step_1/ckpt.pt', 'gpt_step_2/ckpt.pt'], ['']],
	'a run with a folder for each epoch': [['epoch_1/ckpt.pt', 'epoch_2/ckpt.pt'], ['']],
	'runs that keep one model each': [
		['a/model.pt', 'b/best_model.pth', 'c/checkpoints/weights.bin', 'd/best/model.pt', 'e/ckpt_1.pt'],
		['a', 'b', 'c', 'd', 'e'],
	],
	'a run that keeps one model, and an average of it': [['model.pt', 'ema/model.pt'], ['']],
	'folders that have the base model of their runs': [
		['model.pt', 'small/init_model.pt', 'small/seed0/checkpoint-5/', 'large/model.pt'],
		['large', 'small/seed0'],
	],
	'runs whose files are named for their models': [['a/resnet50.pth', 'b/net.pt'], ['a', 'b']],
	'runs that keep their settings in a config.json': [['a/best_model.pth', 'a/config.json'], ['a']],
	'a dataset, which is no run': [['data/train.bin', 'data/embeddings.pt'], []],
	'a downloaded model, which is no run': [['llama/config.json', 'llama/model.safetensors'], []],
};

for (const [title, [files, runs]] of Object.entries(layouts)) {
	test(`finds the runs in ${title}`, async t => {
		const root = makeTree(t, Object.fromEntries(files.map(name => [name, ''])));
		const {paths} = await findRuns(root);
		t.deepEqual(paths.map(run => path.relative(root, run)), runs);
	});
}
