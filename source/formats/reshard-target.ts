import {UsageError, UserError} from '../core/errors.js';
import {mention} from '../core/mentions.js';
import type {ReshardedFiles, ReshardTarget} from './format.js';

export function requireWorldSize({worldSize}: ReshardTarget): number {
	if (worldSize === undefined) {
		throw new UsageError(`Say how many ranks the result is for, with ${mention('worldSize')}.`);
	}

	return worldSize;
}

export function unsupportedOptimizer(reason: string): UserError {
	const advice = `${mention('dropOptimizer')} leaves it out, and the moments then start fresh.`;
	const message = `The optimizer state cannot be re-cut exactly: ${reason}. ${advice}`;
	return new UserError('unsupported-optimizer', message, {reason});
}

/** The receipt's entries for the weights and the optimizer, which a reshard either keeps exactly or leaves out. */
export function tensorComponents(hasOptimizer: boolean, {dropOptimizer}: ReshardTarget): ReshardedFiles['components'] {
	return hasOptimizer ? {weights: 'exact', optimizer: dropOptimizer ? 'dropped' : 'exact'} : {weights: 'exact'};
}
