import {remove} from '../../storage/files.js';
import type {PlanDirectory} from '../../output/parts/directory.js';
import type {PlanResult} from '../../output/parts/finish.js';
import {tryCleanUp} from '../../output/clean-up.js';
import type {JsonFlag} from '../flags/common.js';
import {warn} from './print.js';
import {printVerdict} from './verdict.js';
import {printWritten} from './written.js';

/** Prints a saved plan's result as its command would have, and then removes `planToRemove`. */
export function printFinished(result: PlanResult, {json}: JsonFlag, planToRemove: PlanDirectory | undefined): void {
	if (result.kind === 'write') {
		printWritten(result, {json});
	} else {
		printVerdict(result.verdict, {json, statistics: result.statistics});
	}

	const warnings = tryCleanUp(() => {
		if (planToRemove) {
			remove(planToRemove.path);
		}
	});
	for (const warning of warnings) {
		warn(warning);
	}
}
