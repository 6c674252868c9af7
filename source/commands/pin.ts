import {type Command, Option} from 'commander';
import {formatSize} from '../text/format.js';
import {type PinOptions, pin, unpin} from '../retention/pin.js';
import {withControl} from './runners/control.js';
import {
	type JsonFlag, type ReadFlags, addReadFlags, path,
} from './flags/common.js';
import {printResult, warn} from './output/print.js';
import {addKeptFlag} from './flags/run.js';

type Flags = JsonFlag & ReadFlags & PinOptions & {undo?: boolean};

const methods = {
	reflink: 'as a reflink', copy: 'as a checked copy', link: 'as hard links', already: 'already',
};

export function define(command: Command): void {
	command
		.argument('<src>', 'a checkpoint of a run', path)
		.option('--link', 'make hard links, which take no space but change if the trainer saves this step again')
		.addOption(new Option('--undo', 'delete the kept copy').conflicts('link'));
	addReadFlags(addKeptFlag(command)).action(async (source: string, flags: Flags) => flags.undo ? release(source, flags) : keep(source, flags));
}

async function keep(source: string, flags: Flags): Promise<void> {
	const result = await withControl(flags, async control => pin(source, flags, control));
	for (const warning of result.warnings) {
		warn(warning);
	}

	printResult(result, flags.json, () => [`Pinned ${methods[result.method]}: ${result.dst} (${formatSize(result.bytes)})`]);
}

async function release(source: string, flags: Flags): Promise<void> {
	const result = await withControl(flags, async () => unpin(source, flags));
	printResult(result, flags.json, () => [`Released ${result.dst}${result.was_only_copy ? ', which was the only copy' : ''}.`]);
}
