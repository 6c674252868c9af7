import {UserError} from '../../core/errors.js';
import type {Expression} from '../../core/expression.js';
import {type Output, type Plan, copiedOutput, copyOf} from '../../engine/plan.js';
import {safetensorsOutput} from '../../formats/codecs/safetensors.js';
import type {OpenCheckpoint} from '../../formats/format.js';
import {describeFile} from '../../storage/files.js';

/** A `directory` replaces the destination, a `file` is the destination, and `files` are added to it. */
export type DestinationShape = 'directory' | 'file' | 'files';

/** What a command is going to write, before the destination has been checked. */
export type Conversion<Details = Record<string, unknown>> = {
	plan: Plan;
	shape: DestinationShape;
	inputs: OpenCheckpoint[];
	tensors: number;
	warnings: string[];
	/** The keys that it adds to the JSON result. */
	details: Details;
	/** What it adds to the result for people. */
	lines?: string[];
};

export function copiedSideFile({name, path}: {name: string; path: string; role?: string}): Output {
	const file = describeFile(path);
	if (!file) {
		throw new UserError('not-found', `${path} was removed while the checkpoint was being read.`, {path});
	}

	return copiedOutput(name, file);
}

/** Each tensor whole, under its own name. */
export function safetensorsFile(name: string, tensors: Expression[], metadata?: Record<string, string>): Output {
	const segments = tensors.map(tensor => ({name: tensor.name, shape: tensor.shape, segment: copyOf(tensor)}));
	return safetensorsOutput(name, segments, metadata);
}
