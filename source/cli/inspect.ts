import process from 'node:process';
import type {Command} from 'commander';
import {openEnergon} from '../formats/energon/read.js';
import type {OpenCheckpoint} from '../formats/format.js';
import {describeCheckpoint, digestsOf, listWeights} from '../models/examine/inspect.js';
import {openCheckpoint, requireSound} from '../saves/open.js';
import {type JsonFlag, type ReadFlags, type SourceFlags, addReadFlags, addSourceFlags, paths} from './flags/common.js';
import {descriptionLines} from './output/description.js';
import {printResult, warn} from './output/print.js';

type Flags = JsonFlag & SourceFlags & ReadFlags & {tensors?: boolean; digest?: boolean};

export const examples = [
	'ckptop inspect run/step_2000',
	'ckptop inspect run/iter_0002000 --json | jq .parallel_sizes',
	'ckptop inspect model.safetensors --digest',
];

export function define(command: Command): void {
	command
		.argument('<src...>', 'a checkpoint, or the files of one Energon state', paths)
		.option('--tensors', 'list the weights')
		.option('--digest', 'list them with the SHA-256 of each, which reads them all');
	addReadFlags(addSourceFlags(command)).action(inspect);
}

async function inspect(sources: string[], flags: Flags): Promise<void> {
	const {key, manifest} = flags;
	const checkpoint = sources.length > 1 ? openEnergon(sources) : openCheckpoint(sources[0]!, {key, manifest});
	const description = await describeCheckpoint(checkpoint);
	if (flags.digest) {
		description.weights = listWeights(checkpoint.weights, await readDigests(checkpoint, flags));
	} else if (flags.tensors) {
		description.weights = listWeights(checkpoint.weights);
	}

	const isJson = flags.json === true || !process.stdout.isTTY;
	printResult(description, isJson, () => descriptionLines(checkpoint, description));
	for (const warning of description.warnings) {
		warn(warning);
	}
}

async function readDigests(checkpoint: OpenCheckpoint, flags: Flags): Promise<string[]> {
	requireSound(checkpoint);
	const {withControl} = await import('./runners/control.js');
	return withControl(flags, async control => digestsOf(checkpoint.weights, control));
}
