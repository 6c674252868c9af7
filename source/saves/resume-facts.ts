// What a trainer's `resume` is asked and what it answers, with the reckoning that several trainers share.
import type {Component, ComponentOutcome, OpenCheckpoint} from '../formats/format.js';

/** A save that is there, or one that a reshard is going to write. */
export type SaveToResume = {
	path: string;
	/** The relative names of its files. */
	names: string[];
	/** Where its settings can be read: `path`, or the source of the reshard. */
	source: string;
	/** The main model at `source`. */
	checkpoint: OpenCheckpoint;
	/** The number of ranks that trained it, where it shows that. */
	savedSize: number | undefined;
	/** The number of ranks of the new job, if that is known to be another. */
	newSize: number | undefined;
	/** Whether the tracker file of the directory around it names it. */
	isTracked: boolean;
	isUniversal: boolean;
	/** Where the new job is to find Energon's state of this step, and the workers that each rank then has. */
	energon?: {directory: string; workers: number | undefined};
	/** For each folder of a reshard that needs one, verl's `fsdp_size`. The save itself is `.`. */
	fsdpSizes?: Record<string, number>;
	/** Megatron's `args`, or its run_config.yaml. */
	megatronSettings?: Record<string, unknown>;
	/** The release of torchtitan, if the tensors have its names. */
	titanRelease?: string;
};

export type ResumeFacts = {
	/** The words to add to the command that starts the trainer. */
	flags?: string[];
	/** The lines for a script or a recipe. */
	python?: string;
	/** What users must see to first. Without that, the trainer fails or goes on from other values. */
	first?: string[];
	/** Only where the trainer does other than load each saved part as it is. */
	components?: Partial<Record<Component, ComponentOutcome>>;
	notes?: string[];
};

/** An override for Hydra, which gives a meaning to commas, brackets and `${` in a value that is not quoted. */
export function hydraOverride(key: string, value: string): string {
	const quoted = `'${value.replaceAll(/'|\${/g, String.raw`\$&`)}'`;
	return `${key}=${/^[\w/:.+@-]+$/.test(value) ? value : quoted}`;
}

export const greatestCommonDivisor = (a: number, b: number): number => b === 0 ? a : greatestCommonDivisor(b, a % b);

/** Shares a global batch among `ranks`, with a micro-batch no larger than before. Undefined if it does not divide. */
export function divideBatch(
	{global, micro}: {global: number; micro: number},
	ranks: number,
): {micro: number; accumulation: number} | undefined {
	const perRank = global / ranks;
	if (!Number.isSafeInteger(perRank) || !Number.isSafeInteger(micro) || perRank < 1 || micro < 1) {
		return undefined;
	}

	let size = Math.min(micro, perRank);
	while (perRank % size !== 0) {
		size--;
	}

	return {micro: size, accumulation: perRank / size};
}

/** For a flag that names one step. A job that is requeued with it would lose what it has trained since. */
export const dropAfterNextSave = (setting: string): string =>
	`Drop ${setting} once the job has saved again, or a restart comes back to this step.`;
