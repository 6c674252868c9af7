// The other runs of the demo's sweep. They have ended, and are laid out as the transformers Trainer leaves a run.
import {makeDirectory, writeFile} from '../../storage/files.js';
import {setModifiedAt} from '../../storage/local/disk.js';
import {join} from '../../storage/location.js';
import {DemoModel, llamaConfig, serializeOptimizer, serializeWeights, torchSave} from './model.js';

type Recipe = {
	name: string;
	learningRate: number;
	/** How fast it learns, beside the live run. */
	speed: number;
	/** From this step on, the loss climbs and one layer's weights blow up. */
	divergesAt?: number;
};

const recipes: Recipe[] = [
	{name: 'lr1e-4', learningRate: 1e-4, speed: 0.4},
	{name: 'lr3e-3', learningRate: 3e-3, speed: 2, divergesAt: 650},
];

const lastStep = 1000;
const steps = {betweenLogs: 10, betweenSaves: 100, warmUp: 100};
const millisecondsPerStep = 6000;

export function writeFinishedRuns(sweep: string): void {
	for (const [index, recipe] of recipes.entries()) {
		writeRun(join(sweep, recipe.name), recipe, new DemoModel(index + 2));
	}
}

function writeRun(directory: string, recipe: Recipe, model: DemoModel): void {
	const {speed, divergesAt = Infinity} = recipe;
	const log: Array<Record<string, number>> = [];
	for (let step = steps.betweenLogs; step <= lastStep; step += steps.betweenLogs) {
		const excess = Math.max(0, step - divergesAt) / 100;
		const loss = model.lossAt(step, speed) + (3 * Math.sqrt(excess));
		const gradientNorm = (1 + (0.4 * model.noise())) * (1 + (6 * excess));
		log.push({step, loss, grad_norm: gradientNorm, learning_rate: learningRateAt(step, recipe)});
		if (step % steps.betweenSaves === 0) {
			log.push({step, eval_loss: loss + 0.08});
			model.train(name => excess > 0 && name.includes('layers.2.mlp') ? 20 : Math.sqrt(speed));
			writeSave(join(directory, `checkpoint-${step}`), step, model, log);
		}
	}
}

function learningRateAt(step: number, {learningRate}: Recipe): number {
	const cosine = (1 + Math.cos(Math.PI * step / lastStep)) / 2;
	return learningRate * Math.min(1, step / steps.warmUp) * (0.1 + (0.9 * cosine));
}

function writeSave(directory: string, step: number, {weights}: DemoModel, log: unknown[]): void {
	const files = {
		'config.json': JSON.stringify(llamaConfig),
		'model.safetensors': serializeWeights(weights, 0, 1),
		'optimizer.pt': serializeOptimizer(weights, 0, 1),
		'scheduler.pt': torchSave(new Map([['last_epoch', step]])),
		'trainer_state.json': JSON.stringify({global_step: step, max_steps: lastStep, log_history: log}),
	};
	makeDirectory(directory);
	for (const [name, content] of Object.entries(files)) {
		writeFile(join(directory, name), content);
		setModifiedAt(join(directory, name), Date.now() - ((lastStep + 200 - step) * millisecondsPerStep));
	}
}
