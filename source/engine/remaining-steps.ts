// What is left of a plan, given its journal. The schedule is that of the whole plan, so a region that earlier runs read
// but did not get to check still has its check, which then hashes all of it.
import {type Box, denseStrides, offsetOf, volume} from '../core/box.js';
import {widthOf} from '../core/dtypes.js';
import {cutBetweenBlocks} from './cuts.js';
import {type Journal, bytesWrittenBy} from './journal.js';
import {inputsOf} from './operands.js';
import {type Step, type StepExpression, type StepRegion, expressionsOfStep, granularity} from './steps.js';

/** `onSkip` hears how many bytes need not be read again. */
export function * remainingTasks(
	tasks: Iterator<Iterator<Step>>,
	journal: Journal,
	onSkip: (bytes: number) => void,
): Generator<Iterator<Step>> {
	for (let task = tasks.next(); !task.done; task = tasks.next()) {
		const steps = inShortSteps(task.value);
		yield journal.isEmpty ? steps : withoutDone(steps, journal, onSkip);
	}
}

/** A kill loses the step that is under way, so a large tensor is written in several. */
function * inShortSteps(steps: Iterator<Step>): Generator<Step> {
	for (let next = steps.next(); !next.done; next = steps.next()) {
		const step = next.value;
		if (step.kind !== 'copy' || volume(step.box.size) <= granularity.stepElements) {
			yield step;
			continue;
		}

		const {tensor, box, to} = step;
		const parts = cutBetweenBlocks(tensor, box, granularity.stepElements);
		// Each part of some expressions needs nearly all the inputs, as the norms of columns do.
		const isWorthCutting = elementsRead(tensor, parts[0]!) <= 0.9 * elementsRead(tensor, box);
		for (const part of isWorthCutting ? parts : [box]) {
			const skipped = offsetOf(part.start, box.start, denseStrides(box.size)) * widthOf(tensor.dtype);
			yield {...step, box: part, to: {...to, at: to.at + skipped}, extendsCrc: skipped > 0};
		}
	}
}

function elementsRead(tensor: StepExpression, box: Box): number {
	return inputsOf(tensor, box).reduce((sum, input) => sum + volume(input.box.size), 0);
}

/** An output that has checksums is written in order, so what is kept of it is its beginning. */
function * withoutDone(steps: Iterable<Step>, journal: Journal, onSkip: (bytes: number) => void): Generator<Step> {
	let beginHash: Step | undefined;
	let keptFile: string | undefined;
	let isOnlyCheck = true;
	for (const step of steps) {
		if (step.kind === 'begin-hash') {
			beginHash = step;
			continue;
		}

		isOnlyCheck &&= step.kind === 'check';
		if (journal.has(step)) {
			keptFile = 'to' in step ? step.to.path : keptFile;
			onSkip(step.kind === 'check' && isOnlyCheck ? step.region.length : bytesSpared(step, journal));
			continue;
		}

		if (step.kind === 'end-hash' || ('to' in step && bytesWrittenBy(step) > 0)) {
			const checksums = keptFile === undefined ? undefined : journal.checksumsOf(keptFile);
			yield * beginHash ? [beginHash] : [];
			yield * checksums ? [{kind: 'continue-output' as const, path: keptFile!, ...checksums}] : [];
			beginHash = undefined;
			keptFile = undefined;
		}

		yield step;
	}
}

/** A region that is still being hashed is read again from its start. */
function bytesSpared(step: Step, journal: Journal): number {
	const inputs = 'box' in step ? expressionsOfStep(step).flatMap(each => inputsOf(each, step.box)) : [];
	const isSettled = (region: StepRegion): boolean => !region.isHashed || journal.has({kind: 'check', region});
	return inputs
		.filter(({tensor}) => tensor.pieces.every(({region}) => isSettled(region)))
		.reduce((sum, {tensor, box}) => sum + (volume(box.size) * widthOf(tensor.dtype)), 0);
}
