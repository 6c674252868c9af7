import {UserError, corrupt} from '../../core/errors.js';
import type {Header} from '../../core/expression.js';
import type {OptimizerSlot, Tensor} from '../../core/checkpoint.js';
import * as path from '../../storage/location.js';

const wrapperModules = /(?<=^|\.)_(?:orig_mod|checkpoint_wrapped_module|fsdp_wrapped_module)\./g;

/** Removes from a tensor's name what torch.compile, activation checkpointing, FSDP and DDP add to it. */
export function cleanName(name: string): string {
	return name.replaceAll(wrapperModules, '').replace(/^(?:module\.)+/, '');
}

export function withCleanNames(tensors: Tensor[]): Tensor[] {
	const storedNames = new Map<string, string>();
	return tensors.map(tensor => {
		const name = cleanName(tensor.name);
		if (storedNames.has(name)) {
			const both = `${storedNames.get(name)} and ${tensor.name} are both ${name}`;
			const message = `${both} without their wrappers, so they cannot be told apart.`;
			throw new UserError('duplicate-tensor', message, {tensor: name});
		}

		storedNames.set(name, tensor.name);
		return name === tensor.name ? tensor : {...tensor, name};
	});
}

/** One slot of a parameter's optimizer state. Its tensor is named `PARAMETER.SLOT`, whatever the format called it. */
export function slotOf(storedName: string, slot: string, tensor: Tensor): OptimizerSlot {
	const parameter = cleanName(storedName);
	return {parameter, slot, tensor: {...tensor, name: slot === '' ? parameter : `${parameter}.${slot}`}};
}

/** The parameter in `PARAMETER.SLOT`, which is how an optimizer's tensors are named in a safetensors file. */
export const parameterOf = (name: string): string => name.replace(/\.[^.]*$/, '');

export function slotOfDottedName(tensor: Tensor): OptimizerSlot {
	const parameter = parameterOf(tensor.name);
	return slotOf(parameter, tensor.name.slice(parameter.length + 1), tensor);
}

/**
Whether a relative path stays inside its directory, going by its text alone.
Symbolic links are allowed to lead anywhere, as they do in the Hugging Face cache.
*/
export function staysInside(name: string): boolean {
	return name !== '' && !name.includes('\0') && !path.isAbsolute(name) && !name.split(/[/\\]/).includes('..');
}

/** The path of a file whose name comes from the file `index`, and so cannot be trusted. */
export function namedFile(directory: string, name: string, index: string): string {
	if (!staysInside(name)) {
		throw corrupt(index, `names the file ${JSON.stringify(name)}, which is outside the checkpoint.`);
	}

	return path.join(directory, name);
}

const commonBuffers = new Set([
	'running_mean',
	'running_var',
	'inv_freq',
	'freqs_cis',
	'masked_bias',
	'cos_cached',
	'sin_cached',
	'expert_bias',
	'e_score_correction_bias',
	'tokens_per_expert',
]);

/** Most formats do not record which tensors are buffers. For those, this goes by the dtype and by common names. */
export function isLikelyBuffer({name, dtype, shape, isBuffer}: Header): boolean {
	if (shape.length === 0) {
		return true;
	}

	const isIntegral = /^(?:[IU]\d|BOOL)/.test(dtype);
	return isBuffer ?? (isIntegral || commonBuffers.has(name.split('.').at(-1)!));
}

/** An attention mask, in which an infinity is as it should be. */
export const isMaskName = (name: string): boolean => /(?:^|[._])(?:mask|masked_bias)$/.test(name);
