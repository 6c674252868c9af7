// The measuring stage. Some operations need statistics of whole tensors, such as a threshold or an angle. Those are
// measured first, and become constants of the expressions that are then evaluated box by box.
//
// One worker takes all the passes over a tensor, one after the other. So the statistics do not depend on the number of
// workers, and a second pass finds the tensor in the page cache. A part of a split plan measures what it writes.
import {volume} from '../core/box.js';
import {getOrInsert} from '../core/collections.js';
import {type Computed, type Expression, isStored, isView} from '../core/expression.js';
import {operationOf} from './operands.js';
import {type Measurement, type Plan, readingPlan} from './plan.js';
import type {WorkerFinding} from './steps.js';

/** Runs a plan that only reads. */
export type ReadPlan = (plan: Plan, onFinding: (finding: WorkerFinding) => void) => Promise<void>;

/** How often a node's inputs are still to be read before it can be evaluated. */
export function passesOf(node: Expression): number {
	const isDue = !isStored(node) && !isView(node) && !('statistics' in node) && volume(node.shape) > 0;
	return isDue ? operationOf(node).measuring?.passes(node) ?? 0 : 0;
}

/** The plan, with the statistics in all that it writes, hashes or compares. */
export async function withStatistics(plan: Plan, read: ReadPlan): Promise<Plan> {
	const tensors = [
		...plan.outputs.flatMap(({segments}) => segments.flatMap(each => each.kind === 'copy' ? [each.tensor] : [])),
		...plan.measurements.flatMap(each => each.kind === 'compare' ? each.tensors : []),
		...plan.measurements.flatMap(each => each.kind === 'digest' ? [each.tensor] : []),
	];
	const measured = await measureExpressions(tensors, read);
	if (measured === tensors) {
		return plan;
	}

	const replacements = new Map(tensors.map((tensor, index) => [tensor, measured[index]!]));
	const replace = (tensor: Expression): Expression => replacements.get(tensor)!;
	const outputs = plan.outputs.map(output => ({
		...output,
		segments: output.segments.map(each => each.kind === 'copy' ? {...each, tensor: replace(each.tensor)} : each),
	}));
	const measurements = plan.measurements.map((each): Measurement => {
		if (each.kind === 'compare') {
			return {...each, tensors: [replace(each.tensors[0]), replace(each.tensors[1])]};
		}

		return each.kind === 'digest' ? {...each, tensor: replace(each.tensor)} : each;
	});
	return {...plan, outputs, measurements};
}

/** The expressions, with `statistics` in each node that needs them. If none does, it is the same array. */
export async function measureExpressions(expressions: Expression[], read: ReadPlan): Promise<Expression[]> {
	const nodes = findMeasurable(expressions);
	if (nodes.length === 0) {
		return expressions;
	}

	// Renaming a node copies it, so it is known by its list of inputs.
	const found = new Map<Expression[], unknown>();
	const measurements = nodes.map(tensor => ({kind: 'statistics' as const, tensor, passes: passesOf(tensor)}));
	// The checksums are compared when the same bytes are read to be written.
	await read(readingPlan(measurements, false), finding => {
		if (finding.kind === 'statistics') {
			found.set(nodes[finding.measurement]!.inputs, finding.statistics);
		}
	});

	const rebuilt = new Map<Expression[], Expression[]>();
	const rebuild = (node: Expression): Expression => {
		if (isStored(node)) {
			return node;
		}

		const change = found.has(node.inputs)
			? {statistics: found.get(node.inputs)}
			: {inputs: getOrInsert(rebuilt, node.inputs, () => node.inputs.map(input => rebuild(input)))};
		return {...node, ...change};
	};

	return measureExpressions(expressions.map(expression => rebuild(expression)), read);
}

/** The nodes that need statistics, but for those whose inputs must be measured before them. */
function findMeasurable(expressions: Expression[]): Computed[] {
	const nodes: Computed[] = [];
	const seen = new Map<Expression[], boolean>();
	const isUnmeasured = (node: Expression): boolean => !isStored(node) && getOrInsert(seen, node.inputs, () => {
		// Every input is visited, so that all are measured in one run.
		if (node.inputs.map(input => isUnmeasured(input)).includes(true)) {
			return true;
		}

		const isDue = passesOf(node) > 0;
		if (isDue) {
			nodes.push(node as Computed);
		}

		return isDue;
	});

	for (const expression of expressions) {
		isUnmeasured(expression);
	}

	return nodes;
}
