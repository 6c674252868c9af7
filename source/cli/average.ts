import {type Command, Option} from 'commander';
import type {FloatDtype} from '../core/dtypes.js';
import {UsageError, UserError} from '../core/errors.js';
import {type Weighting, defaultAlpha, methods} from '../models/conversions/average-weights.js';
import {prepareAverage} from '../models/conversions/average.js';
import type {Conversion} from '../models/conversions/conversion.js';
import {bestSaves, newestSaves} from '../runs/choose.js';
import {openRun} from '../runs/read-run.js';
import {requireRoot} from '../runs/root.js';
import {plural} from '../core/text.js';
import {openCheckpoint} from '../saves/open.js';
import {
	type SourceFlags, type WriteFlags, addSourceFlags, addWriteFlags, number, path, paths, positiveInteger,
} from './flags/common.js';
import {type ModelFlags, addModelFlags, floatDtype} from './flags/model.js';
import {addSplitFlags} from './flags/parts.js';
import {type MetricFlags, addMetricFlags} from './flags/run.js';
import {columns} from './output/columns.js';
import {note, printLines} from './output/print.js';
import {withControl} from './runners/control.js';
import {warnOfSkipped} from './runners/inputs.js';
import {runWriter} from './runners/write.js';

type InputFlags = MetricFlags & {checkpoints?: string[]; run?: string; last?: number; best?: number; every?: number};

type OutputFlags = {output: string; dtype?: FloatDtype | 'same'};

type Flags = InputFlags & OutputFlags & SourceFlags & WriteFlags & ModelFlags & Weighting;

export const examples = [
	'ckptop average --checkpoints run/step_800 run/step_900 --output soup',
	'ckptop average --run run --last 5 --every 1000 --method ema --output soup',
	'ckptop average --run run --best 3 --metric eval_loss --dtype same --output soup',
];

export function define(command: Command): void {
	const dtypeOrSame = (text: string): Flags['dtype'] => text === 'same' ? text : floatDtype(text);
	const numbers = (text: string): number[] => text.split(',').map(part => number(part));
	addInputFlags(command)
		.requiredOption('--output <dst>', 'a directory, or one file that ends in .safetensors', path)
		.option('--dtype <name>', 'bfloat16 (default), float16, float32, or same as in the first input', dtypeOrSame)
		.addOption(new Option('--method <name>', 'how to weigh the inputs (default: uniform)').choices(methods))
		.option('--alpha <number>', `the smoothing of ema (default: ${defaultAlpha})`, number)
		.addOption(new Option('--weights <list>', 'a weight for each input, such as 1,2,3')
			.argParser(numbers).conflicts(['method', 'alpha']));
	addSplitFlags(addWriteFlags(addSourceFlags(addModelFlags(command)))).allowExcessArguments().action(average);
}

function addInputFlags(command: Command): Command {
	const countOption = (flags: string, description: string): Option =>
		new Option(flags, `with --run: ${description}`).argParser(positiveInteger).conflicts('checkpoints');
	command
		.option('--checkpoints <src...>', 'the inputs, oldest first, in any formats', paths)
		.addOption(new Option('--run <dir>', 'take the inputs from a run, verifying as needed')
			.argParser(path).conflicts(['checkpoints', 'manifest']))
		.addOption(countOption('--last <k>', 'the newest K that verify'))
		.addOption(countOption('--every <steps>', 'at least this many steps apart'))
		.addOption(countOption('--best <k>', 'the best K that verify, by a metric').conflicts(['last', 'every']));
	return addMetricFlags(command);
}

async function average(flags: Flags, {args}: Command): Promise<void> {
	const {output: destination, key, manifest} = flags;
	if (args.length > 0) {
		throw new UsageError(`Name the inputs as --checkpoints ${args.join(' ')}, or take them from a run with --run.`);
	}

	if (flags.alpha !== undefined && flags.method !== 'ema') {
		throw new UsageError('--alpha belongs to --method ema.');
	}

	if ((flags.metric ?? flags.mode) !== undefined && flags.best === undefined) {
		throw new UsageError('--metric and --mode belong to --best.');
	}

	const sources = flags.checkpoints ?? await inputsFromRun(flags);
	await runWriter({
		phase: 'average',
		sources,
		destination,
		async prepare(control) {
			const inputs = sources.map(source => openCheckpoint(source, {key, manifest}));
			return prepareAverage(inputs, {...flags, sources, destination}, control);
		},
		announce(conversion) {
			printWeights(conversion, flags.json);
		},
	}, flags);
}

/** The paths of the saves that --last or --best picks, oldest first. */
async function inputsFromRun(flags: Flags): Promise<string[]> {
	const {run: directory, last, best, every, metric, mode} = flags;
	const count = last ?? best;
	if (directory === undefined || count === undefined) {
		throw new UsageError('Name the inputs with --checkpoints, or with --run and either --last or --best.');
	}

	const run = await openRun(await requireRoot(directory), {metric, mode, isLazy: true});
	const rows = await withControl(flags, async control => best === undefined
		? newestSaves(run, {last: count, every, onSkip: warnOfSkipped}, control)
		: bestSaves(run, count, control, {onSkip: warnOfSkipped}));
	if (rows.length < count) {
		const spacing = every === undefined ? '' : ` at least ${every} steps apart`;
		const found = `${plural(rows.length, 'good checkpoint')}${best === undefined ? spacing : ' with that metric'}`;
		const flag = best === undefined ? '--last' : '--best';
		const message = `${directory} has only ${found}, and ${flag} asks for ${count}.`;
		throw new UserError('too-few-checkpoints', message, {found: rows.length, needed: count});
	}

	const oldestFirst = best === undefined ? rows : run.rows.filter(row => rows.includes(row));
	return oldestFirst.map(({save}) => save.path);
}

function printWeights({details}: Conversion, isJson: boolean | undefined): void {
	const {weights, source_checkpoints: sources} = details as {weights: number[]; source_checkpoints: string[]};
	const lines = columns(weights.map((weight, index) => [weight.toFixed(4), sources[index]!]), [0]);
	if (isJson) {
		note(lines.join('\n'));
	} else {
		printLines(lines);
	}
}
