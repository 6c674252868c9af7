// Torch saves over an existing DCP directory in place, and replaces `.metadata` last. If that save is interrupted, the
// files of two saves lie side by side, each with the right length and the right CRCs. This looks for signs of that.
import {type DamageError, incomplete} from '../../core/errors.js';
import {fileOfRegion} from '../../core/file-table.js';
import type {Tensor} from '../../core/checkpoint.js';
import {piecesOf} from '../../core/pieces.js';
import {groupBy} from '../../core/collections.js';
import {statOf} from '../../storage/files.js';
import * as path from '../../storage/location.js';
import type {Leaf, OpenOptions} from '../format.js';
import type {CheckpointBuilder} from '../reading/builder.js';
import {readScalar} from '../reading/scalar.js';
import {isMetadataFile, metadataName} from './files.js';

const conclusion = 'A later save began to overwrite this one, and did not finish.';

// A copy that does not keep times may also finish some files after `.metadata`, but no later than copying them takes.
const slowestCopy = {startSeconds: 30, bytesPerSecond: 10_000_000};

type Save = {directory: string; names: string[]; leaves: Leaf[]; dataFiles: string[]};

/** Only meaningful for a save with no other damage. It throws if it is certain, and otherwise records a suspicion. */
export function checkForOverwrite(builder: CheckpointBuilder, save: Save, options: OpenOptions): void {
	const {directory, names, leaves, dataFiles} = save;
	const old = names.find(name => isMetadataFile(name) && names.includes(`${name}.tmp`));
	if (old !== undefined) {
		throw incomplete(path.join(directory, `${old}.tmp`), `lies beside the old ${old}. ${conclusion}`);
	}

	// Comparing steps costs a read in every file, so a mere listing does it only when the times are suspicious.
	const lateFile = findLateFile(directory, dataFiles);
	if (lateFile === undefined && !options.optimizer) {
		return;
	}

	const counters = stepCountersByFile(leaves);
	const mismatch = compareSteps(counters);
	if (mismatch) {
		throw mismatch;
	}

	if (lateFile !== undefined && !hasStepOfOldestFile(lateFile, counters)) {
		const {problem} = incomplete(lateFile, `was written long after ${metadataName} and other ranks' files, `
			+ 'so a later save may have begun to overwrite this one. '
			+ `If they are one save that was copied with a pause, \`touch\` its ${metadataName}.`);
		builder.suspicions.push(problem);
		builder.warnings.push(problem.message);
	}
}

function hasStepOfOldestFile(file: string, counters: Map<string, Tensor[]>): boolean {
	const [oldest = file] = [...counters.keys()].toSorted((a, b) => modifiedAt(a) - modifiedAt(b));
	const stepIn = (each: string): number | undefined => readScalar(counters.get(each)![0]!);
	return oldest !== file && counters.has(file) && stepIn(oldest) === stepIn(file);
}

const modifiedAt = (file: string): number => statOf(file)?.modifiedAt ?? Infinity;

/** The first data file written after `.metadata` and a long pause, if others were written before that pause. */
function findLateFile(directory: string, dataFiles: string[]): string | undefined {
	const finishedAt = modifiedAt(path.join(directory, metadataName));
	const inOrder = dataFiles.map(file => ({file, time: modifiedAt(file)})).toSorted((a, b) => a.time - b.time);
	const firstLate = inOrder.findIndex(({time}) => time > finishedAt + (slowestCopy.startSeconds * 1000));
	if (firstLate < 1) {
		return undefined;
	}

	const {file, time} = inOrder[firstLate]!;
	const startedAt = Math.min(finishedAt, inOrder[0]!.time);
	const pausedAt = Math.max(finishedAt, inOrder[firstLate - 1]!.time);
	const copySeconds = slowestCopy.startSeconds + ((statOf(file)?.size ?? 0) / slowestCopy.bytesPerSecond);
	// A slow but steady copy has no pause that is longer than all that went before it.
	return time - pausedAt > (copySeconds * 1000) + (pausedAt - startedAt) ? file : undefined;
}

/** Each parameter's optimizer state has a `step`, and torch spreads these scalars over several ranks' files. */
function stepCountersByFile(leaves: Leaf[]): Map<string, Tensor[]> {
	const counters = leaves
		.flatMap(leaf => leaf.tensor ?? [])
		.filter(({name, shape}) => shape.length === 0 && /state\..+\.step$/.test(name));
	return groupBy(counters, tensor => fileOfRegion(tensor.fileTable, piecesOf(tensor)[0]!.region).path);
}

/** Parameters may have taken different numbers of steps, but not in a way that follows the files exactly. */
function compareSteps(counters: Map<string, Tensor[]>): DamageError | undefined {
	const files = [...counters].flatMap(([file, tensors]) => {
		const step = readScalar(tensors[0]!);
		return step === undefined ? [] : [{file, tensors, step}];
	});
	const byStep = [...groupBy(files, ({step}) => step).values()].toSorted((a, b) => a[0]!.step - b[0]!.step);
	// With only one counter at some step, the match could be chance.
	const isEnough = byStep.length === 2 && byStep.every(group => group.flatMap(({tensors}) => tensors).length > 1);
	if (!isEnough || files.some(({tensors, step}) => tensors.some(tensor => readScalar(tensor) !== step))) {
		return undefined;
	}

	const [older, newer] = [byStep[0]![0]!, byStep[1]![0]!];
	const steps = `is at optimizer step ${newer.step}, but ${path.basename(older.file)} is at step ${older.step}.`;
	return incomplete(newer.file, `${steps} ${conclusion}`);
}
