import {UsageError, UserError} from '../core/errors.js';
import {mention} from '../core/mentions.js';
import {plural} from '../core/text.js';
import {defaultAlpha, methods} from '../models/conversions/average-weights.js';
import {openCheckpoint} from '../saves/open.js';
import {type Context, type Resolved, defineCommand} from './define/command.js';
import {types} from './define/types.js';
import {modelLocation} from './shared/model-location.js';
import {modelDestination, modelOptions, withFormatSettled} from './shared/model-options.js';
import {bestMetricOptions, pinOptions, runOptions, sourceOptions, writeOptions} from './shared/options.js';
import {chooseSaves} from './shared/saves.js';
import {isSplit, splitOptions} from './shared/split-options.js';
import {writeOrSplit} from './shared/write-or-split.js';

const fromRun = {type: types.count, placeholder: 'k', conflicts: ['checkpoints']};
const withRun = `with ${mention('run')}:`;

const inputOptions = {
	checkpoints: {
		type: types.list(modelLocation, 'words'),
		placeholder: 'src',
		help: 'the inputs, oldest first, in any formats; on a command line they need no flag',
	},
	run: {
		type: types.path,
		conflicts: ['checkpoints', 'manifest'],
		help: 'take the inputs from a run, verifying as needed',
	},
	last: {...fromRun, help: `${withRun} the newest K that verify`},
	every: {...fromRun, placeholder: 'steps', help: `${withRun} at least this many steps apart`},
	best: {
		...fromRun,
		conflicts: ['checkpoints', 'last', 'every'],
		help: `${withRun} the best K that verify, by a metric`,
	},
	...bestMetricOptions,
	...pinOptions,
	pins: {...pinOptions.pins, needs: ['run']},
	logs: {...runOptions.logs, needs: ['run']},
};

export const averageCommand = defineCommand({
	name: 'average',
	summary: 'Write the weighted mean of several checkpoints',
	arguments: [],
	options: {
		...inputOptions,
		output: modelDestination,
		method: {type: types.choice(methods), help: 'how to weigh the inputs (default: uniform)'},
		alpha: {type: types.number, help: `the smoothing of ema (default: ${defaultAlpha})`},
		weights: {
			type: types.list(types.number, 'commas'),
			placeholder: 'list',
			conflicts: ['method', 'alpha'],
			help: 'a weight for each input, such as 1,2,3',
		},
		dtype: {
			type: types.dtype('same'),
			help: 'the result\'s dtype; same is the first input\'s (default: the widest of the inputs)',
		},
		...modelOptions,
		meanOfFactors: {
			type: types.switch,
			group: 'LoRA',
			conflicts: ['mergeLora'],
			help: 'average lora_A and lora_B each by itself, which keeps the rank but is not the mean of the updates',
		},
		...sourceOptions,
		...writeOptions,
		...splitOptions,
	},
	examples: [
		'ckptop average run/step_800 run/step_900 --output soup',
		'ckptop average --run run --last 5 --every 1000 --method ema --output soup',
		'ckptop average --run run --best 3 --metric eval_loss --output soup',
	],
	async run(given, context) {
		const options = withFormatSettled(given, given.output);
		const {output: destination, key, manifest} = options;
		if (options.alpha !== undefined && options.method !== 'ema') {
			throw new UsageError(`${mention('alpha')} belongs to ${mention('method', 'ema')}.`);
		}

		const {prepareAverage} = await import('../models/conversions/average.js');
		const sources = options.checkpoints ?? await inputsFromRun(options, context);
		const request = {...options, sources, destination, inParts: isSplit(options)};
		return writeOrSplit({
			phase: 'average',
			sources,
			destination,
			async prepare(control) {
				return prepareAverage(sources.map(source => openCheckpoint(source, {key, manifest})), request, control);
			},
		}, options, context);
	},
});

/** The paths of the saves that `last` or `best` picks, oldest first. */
async function inputsFromRun(options: Resolved<typeof inputOptions>, context: Context): Promise<string[]> {
	const {run: directory, last, best, every} = options;
	const count = last ?? best;
	if (directory === undefined || count === undefined) {
		const fromRun = `${mention('run')} and either ${mention('last')} or ${mention('best')}`;
		throw new UsageError(`Name the inputs with ${mention('checkpoints')}, or with ${fromRun}.`);
	}

	const rows = await chooseSaves(directory, options, context);
	if (rows.length < count) {
		const spacing = every === undefined ? '' : ` at least ${every} steps apart`;
		const found = `${plural(rows.length, 'good checkpoint')}${best === undefined ? spacing : ' with that metric'}`;
		const option = mention(best === undefined ? 'last' : 'best');
		const message = `${directory} has only ${found}, and ${option} asks for ${count}.`;
		throw new UserError('too-few-checkpoints', message, {found: rows.length, needed: count});
	}

	return rows.map(({save}) => save.path);
}
