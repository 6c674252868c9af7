// Where the commands that lead to a resumed run write by default.
import type {ResumeRequest} from '../../models/resuming/advice.js';
import {argumentsOf, formatCommandLine} from '../define/command-line.js';
import {redistCommand} from '../redist.js';

/** It must not look like a save's name: verl's SFT trainer takes the first `global_step_N` in a path for the step. */
export function newRunName(step: number | undefined, worldSize: number | string | undefined): string {
	return ['resumed', step, worldSize === undefined ? 'universal' : `ws${worldSize}`]
		.filter(part => part !== undefined).join('-');
}

export const redistInto = (directory: string): ResumeRequest['redist'] => ({
	directory,
	command: (src, dst, newWorldSize) => formatCommandLine(argumentsOf(redistCommand, {src, dst, newWorldSize})),
});
