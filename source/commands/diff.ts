import process from 'node:process';
import type {Command} from 'commander';
import {grouped, plural} from '../text/format.js';
import type {OpenCheckpoint} from '../formats/format.js';
import {openCheckpoint, requireConvertible} from '../trainers/open.js';
import {type Difference, diffCheckpoints} from '../operations/diff.js';
import {withControl} from './runners/control.js';
import {
	type JsonFlag, type ReadFlags, type SourceFlags, addReadFlags, addSourceFlags, path,
} from './flags/common.js';
import {columns, printResult, warn} from './output/print.js';
import {withInputs} from './runners/inputs.js';

type Flags = JsonFlag & SourceFlags & ReadFlags & {optimizer?: boolean};

export function define(command: Command): void {
	command
		.argument('<a>', 'a checkpoint in any format, which changes are relative to', path)
		.argument('<b>', 'another', path)
		.option('--optimizer', 'compare the optimizer\'s tensors too');
	addReadFlags(addSourceFlags(command)).action(diff);
}

async function diff(first: string, second: string, flags: Flags): Promise<void> {
	const {key, manifest, optimizer} = flags;
	const checkpoints = [first, second].map(source => requireConvertible(openCheckpoint(source, {key, manifest, optimizer}))) as [OpenCheckpoint, OpenCheckpoint];
	const lacking = checkpoints.filter(({hasOptimizer}) => optimizer === true && !hasOptimizer).map(checkpoint => `${checkpoint.path} has no optimizer state.`);
	for (const warning of new Set([...checkpoints.flatMap(({warnings}) => warnings), ...lacking])) {
		warn(warning);
	}

	const difference = await withControl(flags, async control => withInputs([first, second], async () => diffCheckpoints(checkpoints, flags, control)));
	printResult(difference, flags.json, () => describeDifference(difference));
	process.exitCode = difference.equal ? 0 : 1;
}

const figure = (value: number | null): string => value === null ? 'not finite' : value.toExponential(2);

function describeDifference({equal, compared, only_in_a, only_in_b, mismatched, tensors}: Difference): string[] {
	if (equal) {
		return [`Equal: ${plural(compared, 'tensor')}, bit for bit.`];
	}

	const changed = tensors.filter(tensor => !tensor.equal).length;
	const rows = tensors.map(({name, equal, relative_l2, max_abs}) => equal ? [name, 'unchanged', ''] : [name, figure(relative_l2), figure(max_abs)]);
	return [
		...(changed > 0 ? columns([['TENSOR', 'RELATIVE L2', 'LARGEST CHANGE'], ...rows], [1, 2]) : []),
		...only_in_a.map(name => `only in A: ${name}`),
		...only_in_b.map(name => `only in B: ${name}`),
		...mismatched.map(({name, a, b}) => `${name} is ${a} in A, and ${b} in B`),
		`Different: ${grouped(changed)} of the ${plural(compared, 'tensor')} compared changed.`,
	];
}
