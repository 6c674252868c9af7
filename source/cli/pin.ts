import {type Command, Option} from 'commander';
import {type PinOptions, pin} from '../runs/retention/pin/pin.js';
import {type UnpinOptions, unpin} from '../runs/retention/pin/unpin.js';
import {formatSize} from '../core/text.js';
import {type JsonFlag, type ReadFlags, addReadFlags, path} from './flags/common.js';
import {addKeptFlag} from './flags/run.js';
import {printResult, warn} from './output/print.js';
import {withControl} from './runners/control.js';

type Flags = JsonFlag & ReadFlags & PinOptions & UnpinOptions & {undo?: boolean};

const methods = {reflink: 'as a reflink', copy: 'as a checked copy', link: 'as hard links', already: 'already'};

export const examples = [
	'ckptop pin run/checkpoint-2000',
	'ckptop pin run/last.ckpt --kept-dir /archive/kept',
	'ckptop pin run/checkpoint-2000 --undo',
];

export function define(command: Command): void {
	command
		.argument('<src>', 'a checkpoint of a run; with --undo, also the pin itself', path)
		.option('--link', 'make hard links, which take no space but change if the trainer saves this step again')
		.addOption(new Option('--undo', 'delete the pin').conflicts('link'))
		.option('--yes', 'with --undo: delete it even if it is the only copy');
	addReadFlags(addKeptFlag(command))
		.action(async (source: string, flags: Flags) => flags.undo ? release(source, flags) : keep(source, flags));
}

async function keep(source: string, flags: Flags): Promise<void> {
	const result = await withControl(flags, async control => pin(source, flags, control));
	for (const warning of result.warnings) {
		warn(warning);
	}

	const line = `Pinned ${methods[result.method]}: ${result.dst} (${formatSize(result.bytes)})`;
	printResult(result, flags.json, () => [line]);
}

async function release(source: string, flags: Flags): Promise<void> {
	const result = await withControl(flags, async control => unpin(source, flags, control));
	const remark = result.was_only_copy ? ', which was the only copy' : '';
	printResult(result, flags.json, () => [`Released ${result.dst}${remark}.`]);
}
