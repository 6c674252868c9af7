import {diffCommand} from '../../api/diff.js';
import {grouped, plural} from '../../core/text.js';
import type {Difference, TensorChange} from '../../models/examine/diff.js';
import {columns} from '../columns.js';
import {cliCommand} from '../command.js';

export default cliCommand({
	...diffCommand,
	lines: difference => [...describeDecoding(difference), ...describeDifference(difference)],
	exitStatus: ({equal}) => equal ? 0 : 1,
});

const describeDecoding = ({decoded}: Difference): string[] => Object.entries(decoded)
	.flatMap(([side, scheme]) => scheme === null ? [] : [`${side.toUpperCase()} is decoded from ${scheme}.`]);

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
