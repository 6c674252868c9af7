import process from 'node:process';
import type {Command} from 'commander';
import {type Difference, type TensorChange, diffCheckpoints} from '../models/examine/diff.js';
import {grouped, plural} from '../core/text.js';
import {openCheckpoint} from '../saves/open.js';
import {type JsonFlag, type ReadFlags, type SourceFlags, addReadFlags, addSourceFlags, path} from './flags/common.js';
import {type MappingFlags, addMappingFlags} from './flags/model.js';
import {columns} from './output/columns.js';
import {printResult, warn} from './output/print.js';
import {withControl} from './runners/control.js';
import {withInputs} from './runners/inputs.js';

type Flags = JsonFlag & SourceFlags & ReadFlags & MappingFlags & {optimizer?: boolean};

export const examples = [
	'ckptop diff run/step_1000 run/step_2000',
	'ckptop diff run/step_2000 model --config base',
	'ckptop diff run/step_2000 resharded --optimizer',
];

export function define(command: Command): void {
	command
		.argument('<a>', 'a checkpoint in any format, which changes are relative to', path)
		.argument('<b>', 'another', path)
		.option('--optimizer', 'compare the optimizer\'s tensors too');
	addReadFlags(addSourceFlags(addMappingFlags(command))).action(diff);
}

async function diff(first: string, second: string, flags: Flags): Promise<void> {
	const {key, manifest, optimizer} = flags;
	const a = openCheckpoint(first, {key, manifest, optimizer});
	const b = openCheckpoint(second, {key, manifest, optimizer});
	const difference = await withControl(flags, async control =>
		withInputs([first, second], async () => diffCheckpoints([a, b], flags, control)));
	for (const warning of difference.warnings) {
		warn(warning);
	}

	printResult(difference, flags.json, () => describeDifference(difference));
	process.exitCode = difference.equal ? 0 : 1;
}

const figure = (value: number | null): string => value === null ? 'not finite' : value.toExponential(2);

function rowOf({name, equal, relative_l2, max_abs}: TensorChange): string[] {
	return equal ? [name, 'unchanged', ''] : [name, figure(relative_l2), figure(max_abs)];
}

function describeDifference({equal, compared, only_in_a, only_in_b, mismatched, tensors}: Difference): string[] {
	if (equal) {
		return [`Equal: ${plural(compared, 'tensor')}, bit for bit.`];
	}

	const changed = tensors.filter(tensor => !tensor.equal).length;
	const rows = [['TENSOR', 'RELATIVE L2', 'LARGEST CHANGE'], ...tensors.map(tensor => rowOf(tensor))];
	const table = changed > 0 ? columns(rows, [1, 2]) : [];
	return [
		...table,
		...only_in_a.map(name => `only in A: ${name}`),
		...only_in_b.map(name => `only in B: ${name}`),
		...mismatched.map(({name, a, b}) => `${name} is ${a} in A, and ${b} in B`),
		`Different: ${grouped(changed)} of the ${plural(compared, 'tensor')} compared changed.`,
	];
}
