import {type Command, Option} from 'commander';
import type {FloatDtype} from '../checkpoint/dtypes.js';
import {UsageError, UserError} from '../checkpoint/errors.js';
import {plural} from '../text/format.js';
import {openCheckpoint} from '../trainers/open.js';
import {prepareAverage} from '../operations/average.js';
import {type Weighting, defaultAlpha, methods} from '../operations/average-weights.js';
import type {Conversion} from '../operations/conversion.js';
import {verifiedCheckpoints} from '../runs/newest-good.js';
import {withControl} from './runners/control.js';
import {
	type SourceFlags, type WriteFlags, addSourceFlags, addWriteFlags, number, path, paths, positiveInteger,
} from './flags/common.js';
import {type ModelFlags, addModelFlags, floatDtype} from './flags/model.js';
import {columns, note, printLines} from './output/print.js';
import {warnOfSkipped} from './runners/inputs.js';
import {addSplitFlags} from './flags/parts.js';
import {runWriter} from './runners/write.js';

type Flags = SourceFlags & WriteFlags & ModelFlags & Weighting & {checkpoints?: string[]; run?: string; last?: number; every?: number; output: string; dtype: FloatDtype | 'same'};

export function define(command: Command): void {
	command
		.option('--checkpoints <src...>', 'the inputs, oldest first, in any formats', paths)
		.addOption(new Option('--run <dir>', 'take the inputs from a run, verifying as needed').argParser(path).conflicts(['checkpoints', 'manifest']))
		.addOption(new Option('--last <k>', 'with --run: the newest K that verify').argParser(positiveInteger).conflicts('checkpoints'))
		.addOption(new Option('--every <steps>', 'with --run: at least this many steps apart').argParser(positiveInteger).conflicts('checkpoints'))
		.requiredOption('--output <dst>', 'a directory, or one file that ends in .safetensors', path)
		.addOption(new Option('--dtype <name>', 'bfloat16, float16, float32, or same as in the first input').argParser(text => text === 'same' ? text : floatDtype(text)).default('BF16', 'bfloat16'))
		.addOption(new Option('--method <name>', 'how to weigh the inputs (default: uniform)').choices(methods))
		.option('--alpha <number>', `the smoothing of ema (default: ${defaultAlpha})`, number)
		.addOption(new Option('--weights <list>', 'a weight for each input, such as 1,2,3').argParser(text => text.split(',').map(part => number(part))).conflicts(['method', 'alpha']));
	addSplitFlags(addWriteFlags(addSourceFlags(addModelFlags(command)))).action(average);
}

async function average(flags: Flags): Promise<void> {
	const {output: destination, key, manifest} = flags;
	if (flags.alpha !== undefined && flags.method !== 'ema') {
		throw new UsageError('--alpha belongs to --method ema.');
	}

	const sources = flags.checkpoints ?? await inputsFromRun(flags);
	await runWriter({
		phase: 'average',
		sources,
		destination,
		prepare: async control => prepareAverage(sources.map(source => openCheckpoint(source, {key, manifest})), {...flags, sources, destination}, control),
		announce(job) {
			printWeights(job, flags.json);
		},
	}, flags);
}

async function inputsFromRun(flags: Flags): Promise<string[]> {
	const {run, last, every} = flags;
	if (run === undefined || last === undefined) {
		throw new UsageError('Name the inputs with --checkpoints, or with --run and --last.');
	}

	const sources = await withControl(flags, async control => verifiedCheckpoints(run, {last, every, onSkip: warnOfSkipped}, control));
	if (sources.length < last) {
		throw new UserError('uncoded', `${run} has only ${plural(sources.length, 'good checkpoint')}${every === undefined ? '' : ` at least ${every} steps apart`}, and --last asks for ${last}.`);
	}

	return sources;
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
