// Describes a checkpoint from its metadata. Whatever only some checkpoints or options need is imported on first use.
import type {FormatDetails, Tensor} from '../../core/checkpoint.js';
import {shapeInValues} from '../../core/dtypes.js';
import {DamageError} from '../../core/errors.js';
import {bytesOf} from '../../core/pieces.js';
import type {Control} from '../../engine/control.js';
import {readingPlan} from '../../engine/plan.js';
import type {OpenCheckpoint} from '../../formats/format.js';
import {familyOf} from '../../formats/hf/config.js';
import {isDirectory} from '../../storage/files.js';
import {dirname, relative} from '../../storage/location.js';
import {type AdapterSummary, describeAdapter} from '../lora/describe.js';
import {type PretrainingFramework, frameworkOf} from '../pretraining/recognise.js';
import {schemeOfCheckpoint} from '../quantised/scheme.js';
import {checkpointWarnings} from '../weight-warnings.js';

export type ListedWeights = Record<string, {dtype: string; shape: number[]; sha256?: string}>;

/** The JSON result of `inspect`. */
export type Description = Omit<FormatDetails, 'resharded_from' | 'weight_bytes' | 'export_family'> & {
	format: string;
	/** The trainer whose own names the weights have. */
	trainer: PretrainingFramework | null;
	/** The run's degrees of tensor, pipeline and other parallelism, where the trainer saves them. */
	parallel_sizes: Record<string, number> | null;
	adapter: AdapterSummary | null;
	/** Such as `fp8-block` or `bitsandbytes nf4`. */
	quantisation: string | null;
	step: number | null;
	/** The ranks that saved, replicas included. */
	world_size: number | null;
	tensors: number | null;
	weight_bytes: number | null;
	/** The `model_type` of its config. */
	export_family: string | null;
	resharded_from: FormatDetails['resharded_from'];
	/** What a quick verification would say. The exit status is 0 all the same. */
	problem: string | null;
	path: string;
	loss: number | null;
	has_optimizer: boolean;
	/** The format that `reshard` writes by default. */
	reshards_to: string | null;
	/** The number of weights of each dtype. */
	dtypes: Record<string, number>;
	files: Array<{name: string; bytes: number; rank: number | null}>;
	warnings: string[];
	weights?: ListedWeights;
};

export async function describeCheckpoint(checkpoint: OpenCheckpoint): Promise<Description> {
	const {format, weights, fileTable, problems} = checkpoint;
	// No weights may also mean that they could not be listed, and then a count of 0 would mislead.
	const isKnownEmpty = format !== 'energon' && checkpoint.unconvertible === undefined && problems.length === 0;
	const areWeightsKnown = weights.length > 0 || isKnownEmpty;
	const trainer = frameworkOf(checkpoint);
	const base = baseDirectoryOf(checkpoint);
	const warnings = [...checkpoint.warnings, ...checkpointWarnings(checkpoint)];
	const {export_family: _, ...details} = checkpoint.details;
	return {
		format,
		trainer: trainer ?? null,
		parallel_sizes: trainer === 'megatron' ? await parallelSizesOf(checkpoint, warnings) : null,
		adapter: describeAdapter(checkpoint) ?? null,
		quantisation: schemeOfCheckpoint(checkpoint) ?? null,
		step: checkpoint.step ?? null,
		world_size: checkpoint.worldSize ?? null,
		tensors: areWeightsKnown ? weights.length : null,
		weight_bytes: areWeightsKnown ? weights.reduce((sum, tensor) => sum + bytesOf(tensor), 0) : null,
		export_family: familyOf(checkpoint) ?? null,
		resharded_from: null,
		problem: problems[0]?.message ?? null,
		path: checkpoint.path,
		loss: checkpoint.loss ?? null,
		has_optimizer: checkpoint.hasOptimizer,
		reshards_to: defaultReshardFormat(checkpoint),
		dtypes: countDtypes(weights),
		...details,
		files: fileTable.files
			.map(({path, size, rank}) => ({name: relative(base, path), bytes: size, rank: rank ?? null})),
		warnings,
	};
}

// Damaged settings get a warning, since the rest of the description still holds.
async function parallelSizesOf(checkpoint: OpenCheckpoint, warnings: string[]): Promise<Description['parallel_sizes']> {
	const {readParallelSizes} = await import('../pretraining/megatron/settings.js');
	try {
		return await readParallelSizes(checkpoint) ?? null;
	} catch (error) {
		if (!(error instanceof DamageError)) {
			throw error;
		}

		warnings.push(error.message);
		return null;
	}
}

function defaultReshardFormat({format, reshard}: OpenCheckpoint): string | null {
	if (!reshard) {
		return null;
	}

	return format === 'deepspeed' ? 'universal' : format;
}

function countDtypes(weights: Tensor[]): Record<string, number> {
	const counts: Record<string, number> = {};
	for (const {dtype, blocks} of weights) {
		const type = blocks?.type ?? dtype;
		counts[type] = (counts[type] ?? 0) + 1;
	}

	return counts;
}

export function listWeights(weights: Tensor[], digests?: string[]): ListedWeights {
	return Object.fromEntries(weights.map(({name, dtype, shape, blocks}, index) => [
		name,
		{dtype: blocks?.type ?? dtype, shape: blocks?.shape ?? shapeInValues(dtype, shape), sha256: digests?.[index]},
	]));
}

/** The SHA-256 of each whole tensor's row-major bytes. */
export async function digestsOf(tensors: Tensor[], control: Control): Promise<string[]> {
	const {runPlan} = await import('../../engine/run.js');
	const digests: string[] = [];
	await runPlan(readingPlan(tensors.map(tensor => ({kind: 'digest', tensor})), true), control, {
		phase: 'digest',
		onFinding(finding) {
			if (finding.kind === 'digest') {
				digests[finding.measurement] = finding.digest;
			}
		},
	});
	return digests;
}

/** The directory that the names of a checkpoint's files are relative to. */
export function baseDirectoryOf({root, path}: Pick<OpenCheckpoint, 'root' | 'path'>): string {
	return root ?? (isDirectory(path) ? path : dirname(path));
}
