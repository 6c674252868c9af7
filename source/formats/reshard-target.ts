import {UsageError, UserError} from '../checkpoint/errors.js';
import type {ReshardedFiles, ReshardTarget} from './format.js';

export function requireWorldSize({worldSize}: ReshardTarget): number {
	if (worldSize === undefined) {
		throw new UsageError('Say how many ranks the result is for, with --world-size N.');
	}

	return worldSize;
}

export const cannotRecut = (reason: string): UserError =>
	new UserError('uncoded', `The optimizer state cannot be re-cut exactly: ${reason}. --drop-optimizer leaves it out, and the moments then start fresh.`);

export function dataComponents(hasOptimizer: boolean, {dropOptimizer}: ReshardTarget): ReshardedFiles['components'] {
	return hasOptimizer ? {weights: 'exact', optimizer: dropOptimizer ? 'dropped' : 'exact'} : {weights: 'exact'};
}
