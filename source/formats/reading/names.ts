import path from 'node:path';
import {UserError, corrupt} from '../../checkpoint/errors.js';
import type {OptimizerSlot, Tensor} from '../../checkpoint/model.js';

/** A name without what torch.compile, activation checkpointing, FSDP and DDP put into it. */
export function cleanName(name: string): string {
	return name.replaceAll(/(?<=^|\.)_(?:orig_mod|checkpoint_wrapped_module|fsdp_wrapped_module)\./g, '').replace(/^(?:module\.)+/, '');
}

export function withCleanNames(tensors: Tensor[]): Tensor[] {
	const stored = new Map<string, string>();
	return tensors.map(tensor => {
		const name = cleanName(tensor.name);
		if (stored.has(name)) {
			throw new UserError('uncoded', `${stored.get(name)} and ${tensor.name} are both ${name} without their wrappers, so they cannot be told apart.`);
		}

		stored.set(name, tensor.name);
		return name === tensor.name ? tensor : {...tensor, name};
	});
}

/** The optimizer's `slot` for a parameter, named as in every format. */
export function slotOf(parameter: string, slot: string, tensor: Tensor): OptimizerSlot {
	return {parameter: cleanName(parameter), slot, tensor: {...tensor, name: `${cleanName(parameter)}${slot === '' ? '' : '.'}${slot}`}};
}

/** Whether a relative path stays below its directory, by its text alone. A symbolic link may lead anywhere, as in the Hugging Face cache. */
export const staysInside = (name: string): boolean => name !== '' && !name.includes('\0') && !path.isAbsolute(name) && !name.split(/[/\\]/).includes('..');

/** The path of a file that `index` names. */
export function namedFile(directory: string, name: string, index: string): string {
	if (!staysInside(name)) {
		throw corrupt(index, `names the file ${JSON.stringify(name)}, which is outside the checkpoint.`);
	}

	return path.join(directory, name);
}

const bufferName = /(?:^|\.)(?:running_(?:mean|var)|inv_freq|freqs_cis|masked_bias|(?:cos|sin)_cached|expert_bias|e_score_correction_bias|tokens_per_expert)$/;

/** FSDP2 cuts parameters by rows and leaves buffers whole. Most formats do not say which is which, so the well-known ones go by name. */
export const isLikelyBuffer = ({name, dtype, shape, isBuffer}: Tensor): boolean => shape.length === 0 || (isBuffer ?? (/^(?:[IU]\d|BOOL)/.test(dtype) || bufferName.test(name)));
