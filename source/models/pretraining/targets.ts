// Writes a model in the format that `--to` names, under the trainer's names where that is asked for.
import {UserError} from '../../core/errors.js';
import type {Expression} from '../../core/expression.js';
import type {OpenCheckpoint} from '../../formats/format.js';
import type {Config} from '../../formats/hf/config.js';
import {type WriteRequest, type WriterName, type WrittenFiles, writers} from '../writers/index.js';
import {hasMegatronLayout} from './megatron/files.js';
import {describeLoading} from './loading.js';
import {titanReleaseOf, frameworkOf} from './recognise.js';

export type TargetRequest = WriteRequest & {config: Config | undefined; source: OpenCheckpoint};

export type TargetResult = WrittenFiles & {
	tensors: number;
	/** How to load the result, for people. */
	lines: string[];
	warnings: string[];
	/** Keys to add to the JSON result. */
	details: Record<string, unknown>;
};

/** Tensors for a writer. `loader` is who will load them, and `flags` describe the model to it. */
type Prepared = {loader: WriterName; tensors: Expression[]; flags?: string[]; warnings?: string[]};

export async function writeAs(target: WriterName, request: TargetRequest): Promise<TargetResult> {
	const {destination} = request;
	if (destination.endsWith('.safetensors')) {
		const message = `--to ${target} does not write safetensors, so ${destination} would be a misleading name.`;
		throw new UserError('wrong-destination', message, {path: destination});
	}

	const keepsNames = target === 'dcp' || target === 'torch';
	const {loader, tensors, flags = [], warnings = []} = keepsNames
		? {loader: target === 'dcp' ? loaderOfNames(request) : target, tensors: request.tensors}
		: await withTrainerNames(target, request);
	const {write} = await writers[loader].load();
	const files = write({...request, tensors, source: keepsNames ? request.source : undefined});
	const {lines, details} = describeLoading(loader, destination, files, flags);
	return {...files, tensors: tensors.length, lines, warnings, details: {to: target, ...details}};
}

function loaderOfNames({tensors, source}: TargetRequest): WriterName {
	const trainer = frameworkOf({weights: tensors});
	// Weights that lay deeper in the state dict, as an EMA copy does, stay there, where torchtitan does not look.
	const isNested = [...source.storedPaths?.().values() ?? []].some(path => path.length > 1);
	if (trainer === 'torchtitan' && !(isNested && source.format === 'dcp')) {
		return titanReleaseOf(tensors);
	}

	return trainer === 'megatron' && hasMegatronLayout(source) ? 'megatron' : 'dcp';
}

async function withTrainerNames(
	target: Exclude<WriterName, 'dcp' | 'torch'>,
	{tensors, config}: TargetRequest,
): Promise<Prepared> {
	if (!config) {
		const message = `--to ${target} needs the model's config.json. Give it with --config DIR.`;
		throw new UserError('config-needed', message);
	}

	if (target === 'megatron') {
		const {toMegatron} = await import('./megatron/convert.js');
		return {loader: target, ...toMegatron(tensors, config)};
	}

	const {toTorchtitan} = await import('./torchtitan/convert.js');
	return {loader: target, ...toTorchtitan(tensors, config, target)};
}
