import {type Command, Option} from 'commander';
import type {FloatDtype} from '../checkpoint/dtypes.js';
import {UsageError, UserError} from '../checkpoint/errors.js';
import {type Weighting, defaultAlpha, methods} from '../operations/average-weights.js';
import {prepareAverage} from '../operations/average.js';
import type {Conversion} from '../operations/conversion.js';
import {verifiedCheckpoints} from '../runs/newest-good.js';
import {plural} from '../text/format.js';
import {openCheckpoint} from '../trainers/open.js';
import {
	type SourceFlags, type WriteFlags, addSourceFlags, addWriteFlags, number, path, paths, positiveInteger,
} from './flags/common.js';
import {type ModelFlags, addModelFlags, floatDtype} from './flags/model.js';
import {addSplitFlags} from './flags/parts.js';
import {columns} from './output/columns.js';
import {note, printLines} from './output/print.js';
import {withControl} from './runners/control.js';
import {warnOfSkipped} from './runners/inputs.js';
import {runWriter} from './runners/write.js';

type InputFlags = {checkpoints?: string[]; run?: string; last?: number; every?: number};

type Flags = InputFlags & SourceFlags & WriteFlags & ModelFlags & Weighting & {output: string; dtype?: FloatDtype | 'same'};

export const examples = [
	'ckptop average --checkpoints run/step_800 run/step_900 --output soup',
	'ckptop average --run run --last 5 --every 1000 --method ema --output soup',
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
	addSplitFlags(addWriteFlags(addSourceFlags(addModelFlags(command)))).action(average);
}

function addInputFlags(command: Command): Command {
	const countOption = (flags: string, description: string): Option =>
		new Option(flags, `with --run: ${description}`).argParser(positiveInteger).conflicts('checkpoints');
	return command
		.option('--checkpoints <src...>', 'the inputs, oldest first, in any formats', paths)
		.addOption(new Option('--run <dir>', 'take the inputs from a run, verifying as needed')
			.argParser(path).conflicts(['checkpoints', 'manifest']))
		.addOption(countOption('--last <k>', 'the newest K that verify'))
		.addOption(countOption('--every <steps>', 'at least this many steps apart'));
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
		async prepare(control) {
			const inputs = sources.map(source => openCheckpoint(source, {key, manifest}));
			return prepareAverage(inputs, {...flags, sources, destination}, control);
		},
		announce(conversion) {
			printWeights(conversion, flags.json);
		},
	}, flags);
}

async function inputsFromRun(flags: Flags): Promise<string[]> {
	const {run, last, every} = flags;
	if (run === undefined || last === undefined) {
		throw new UsageError('Name the inputs with --checkpoints, or with --run and --last.');
	}

	const sources = await withControl(flags, async control =>
		verifiedCheckpoints(run, {last, every, onSkip: warnOfSkipped}, control));
	if (sources.length < last) {
		const spacing = every === undefined ? '' : ` at least ${every} steps apart`;
		const message = `${run} has only ${plural(sources.length, 'good checkpoint')}${spacing}, and --last asks for ${last}.`;
		throw new UserError('too-few-checkpoints', message, {found: sources.length, needed: last});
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
