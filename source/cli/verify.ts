import type {Command} from 'commander';
import {UserError} from '../core/errors.js';
import {verifyAndStore} from '../runs/ledger/verdicts.js';
import {deadTensorWarnings} from '../runs/neighbours.js';
import {withControl} from './runners/control.js';
import {type JsonFlag, type ReadFlags, type SourceFlags, addReadFlags, addSourceFlags, paths} from './flags/common.js';
import {printFailure} from './output/print.js';
import {withInputs} from './runners/inputs.js';
import {type SplitFlags, addSplitFlags, isSplit} from './flags/parts.js';
import {printVerdict} from './output/verdict.js';

type Flags = JsonFlag & SourceFlags & ReadFlags & SplitFlags & {quick?: boolean; statistics?: boolean};

export const examples = [
	'ckptop verify run/checkpoint-2000',
	'ckptop verify run/checkpoint-* --quick',
	'ckptop verify run/global_step_50 --json | jq .resumable',
];

export function define(command: Command): void {
	command
		.argument('<src...>', 'checkpoints in any formats', paths)
		.option('--quick', 'check only the structure, without reading the tensors')
		.option('--statistics', 'add each weight\'s norm and largest value to the JSON');
	addSplitFlags(addReadFlags(addSourceFlags(command))).action(verify);
}

async function verify(sources: string[], flags: Flags): Promise<void> {
	for (const source of sources) {
		try {
			// eslint-disable-next-line no-await-in-loop -- Each verification already uses all the workers.
			await verifyOne(source, flags);
		} catch (error) {
			// A checkpoint that cannot be read does not stop the others. A signal, which has another exit code, does.
			if (!(error instanceof UserError) || error.exitCode !== 1) {
				throw error;
			}

			printFailure(error, flags.json);
		}
	}
}

async function verifyOne(source: string, flags: Flags): Promise<void> {
	if (isSplit(flags)) {
		const {verifyInParts} = await import('./runners/parts.js');
		return withInputs([source], async () => verifyInParts(source, flags));
	}

	const verdict = await withControl(flags, async control => verifyAndStore(source, flags, control));
	printVerdict({...verdict, warnings: [...verdict.warnings, ...await deadTensorWarnings(source, verdict)]}, flags);
}
