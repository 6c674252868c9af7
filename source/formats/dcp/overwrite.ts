// Torch saves over an existing DCP directory in place, and replaces `.metadata` last. If that save is interrupted, the
// files of two saves lie side by side, each with the right length and the right CRCs. This looks for signs of that.
import {type DamageError, incomplete} from '../../checkpoint/errors.js';
import {fileOfRegion} from '../../checkpoint/file-table.js';
import type {Tensor} from '../../checkpoint/model.js';
import {piecesOf} from '../../checkpoint/pieces.js';
import {groupBy} from '../../codecs/collections.js';
import {statOf} from '../../storage/files.js';
import * as path from '../../storage/location.js';
import type {Leaf, OpenOptions} from '../format.js';
import {readScalar} from '../reading/scalar.js';
import {metadataName} from './files.js';

const unfinishedMetadata = `${metadataName}.tmp`;
const conclusion = 'A later save began to overwrite this one, and did not finish.';

// A copy that does not keep times may also finish some files after `.metadata`, but no later than copying them takes.
const slowestCopy = {startSeconds: 30, bytesPerSecond: 10_000_000};

type Save = {directory: string; names: string[]; leaves: Leaf[]; dataFiles: string[]};

/** Only meaningful for a save with no other damage. */
export function findInterruptedOverwrite(save: Save, options: OpenOptions): DamageError | undefined {
	const {directory, names, leaves, dataFiles} = save;
	if (names.includes(unfinishedMetadata)) {
		return incomplete(path.join(directory, unfinishedMetadata), `is there beside the old ${metadataName}. ${conclusion}`);
	}

	const lateFile = findLateFile(directory, dataFiles);
	const counters = options.optimizer === true || lateFile !== undefined ? stepCountersByFile(leaves) : new Map<string, Tensor[]>();
	if (counters.size > 1) {
		const mismatch = compareSteps(counters);
		// Equal steps prove that the late file is from the same save after all.
		if (mismatch ?? (lateFile === undefined || counters.has(lateFile))) {
			return mismatch;
		}
	}

	const advice = `If these files are one save that was copied with a pause, \`touch\` its ${metadataName}.`;
	return lateFile === undefined
		? undefined
		: incomplete(lateFile, `was written long after ${metadataName} and other ranks' files. ${conclusion} ${advice}`);
}

/** The first data file that was written after `.metadata`, if that was long after, and others were written before. */
function findLateFile(directory: string, dataFiles: string[]): string | undefined {
	const finishedAt = statOf(path.join(directory, metadataName))?.modifiedAt ?? Infinity;
	const later = dataFiles
		.map(file => ({file, stats: statOf(file)}))
		.flatMap(({file, stats}) => stats ? [{file, size: stats.size, delay: (stats.modifiedAt - finishedAt) / 1000}] : [])
		.filter(({delay}) => delay > slowestCopy.startSeconds)
		.toSorted((a, b) => a.delay - b.delay);
	const [first] = later;
	const isLate = first !== undefined && first.delay > slowestCopy.startSeconds + (first.size / slowestCopy.bytesPerSecond);
	return isLate && later.length < dataFiles.length ? first.file : undefined;
}

/** Each parameter's optimizer state has a `step`, and torch spreads these scalars over the ranks' files. */
function stepCountersByFile(leaves: Leaf[]): Map<string, Tensor[]> {
	const counters = leaves.flatMap(({tensor}) => tensor?.shape.length === 0 && /state\..+\.step$/.test(tensor.name) ? [tensor] : []);
	return groupBy(counters, tensor => fileOfRegion(tensor.fileTable, piecesOf(tensor)[0]!.region).path);
}

/** Parameters may have taken different numbers of steps, but not in a way that follows the files exactly. */
function compareSteps(counters: Map<string, Tensor[]>): DamageError | undefined {
	const files = [...counters].map(([file, tensors]) => ({file, tensors, step: readScalar(tensors[0]!) ?? 0}));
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
