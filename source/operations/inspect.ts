import path from 'node:path';
import {shapeInValues} from '../checkpoint/dtypes.js';
import type {Tensor} from '../checkpoint/model.js';
import {bytesOf} from '../checkpoint/pieces.js';
import type {Control} from '../engine/control.js';
import {probingPlan} from '../engine/plan.js';
import {runPlan} from '../engine/run.js';
import type {OpenCheckpoint} from '../formats/format.js';
import {familyOf} from '../formats/hf/config.js';
import {baseOf, warningsOf} from './verify.js';

export type Description = {
	format: string;
	step: number | null;
	world_size: number | null;
	tensors: number | null;
	weight_bytes: number | null;
	export_family: string | null;
	resharded_from: unknown;
	problem: string | null;
	path: string;
	loss: number | null;
	has_optimizer: boolean;
	/** The format that `reshard` writes without `--to`. */
	reshards_to: string | null;
	/** How many weights have each. */
	dtypes: Record<string, number>;
	files: Array<{name: string; bytes: number; rank: number | null}>;
	warnings: string[];
	weights?: Record<string, {dtype: string; shape: number[]; sha256?: string}>;
} & Record<string, unknown>;

export function describe(checkpoint: OpenCheckpoint): Description {
	const {format, weights, fileTable} = checkpoint;
	const isListed = weights.length > 0 || (format !== 'energon' && checkpoint.unconvertible === undefined && checkpoint.problems.length === 0);
	const base = baseOf(checkpoint);
	const dtypes: Record<string, number> = {};
	for (const {dtype} of weights) {
		dtypes[dtype] = (dtypes[dtype] ?? 0) + 1;
	}

	const {export_family: _, ...details} = checkpoint.details;
	return {
		format,
		step: checkpoint.step ?? null,
		world_size: checkpoint.worldSize ?? null,
		tensors: isListed ? weights.length : null,
		weight_bytes: isListed ? weights.reduce((sum, tensor) => sum + bytesOf(tensor), 0) : null,
		export_family: familyOf(checkpoint) ?? null,
		resharded_from: null,
		problem: checkpoint.problems[0]?.message ?? null,
		path: checkpoint.path,
		loss: checkpoint.loss ?? null,
		has_optimizer: checkpoint.hasOptimizer,
		reshards_to: checkpoint.reshard ? (format === 'deepspeed' ? 'universal' : format) : null,
		dtypes,
		...details,
		files: fileTable.files.map(file => ({name: path.relative(base, file.path), bytes: file.size, rank: file.rank ?? null})),
		warnings: [...checkpoint.warnings, ...warningsOf(checkpoint)],
	};
}

export function listWeights(weights: Tensor[], digests?: string[]): Description['weights'] {
	return Object.fromEntries(weights.map(({name, dtype, shape}, index) => [name, {dtype, shape: shapeInValues(dtype, shape), sha256: digests?.[index]}]));
}

/** The SHA-256 of each whole tensor's row-major bytes. */
export async function digestsOf(tensors: Tensor[], control: Control): Promise<string[]> {
	const digests: string[] = [];
	await runPlan(probingPlan(tensors.map(tensor => ({kind: 'digest', tensor})), true), control, {
		phase: 'digest',
		onFinding(finding) {
			if (finding.kind === 'digest') {
				digests[finding.probe] = finding.digest;
			}
		},
	});
	return digests;
}
