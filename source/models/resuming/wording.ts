// The sentences about resuming that the command line and the app share.
import {plural} from '../../core/text.js';
import type {ResumeAdvice, ResumeOutcome} from './advice.js';

/** `subject` stands for the save. */
export function describeReadiness(advice: ResumeAdvice, subject: string): string {
	const {trainer, ready, saved_world_size: savedSize, world_size: worldSize} = advice;
	const size = worldSize === null ? '' : ` on ${plural(worldSize, 'rank')}`;
	const saved = savedSize === null || savedSize === worldSize ? '' : ` It was saved by ${plural(savedSize, 'rank')}.`;
	return ready
		? `Nothing is needed first: ${trainer} resumes from ${subject}${size}.${saved}`
		: `Not ready: ${trainer} cannot resume from ${subject}${size} as it is.${saved}`;
}

/** What the job must be given, each with its heading. */
export function instructionsOf(advice: ResumeAdvice): Array<{heading: string; text: string}> {
	const {quoted_flags: flags, python, deepspeed_config: config} = advice;
	return [
		{heading: 'Flags', text: flags},
		{heading: 'In Python', text: python ?? ''},
		{heading: 'In the DeepSpeed config', text: config ? JSON.stringify(config) : ''},
	].filter(({text}) => text !== '');
}

export const outcomeMeanings: Record<ResumeOutcome, string> = {
	exact: 'goes on from the same values',
	copied: 'loaded, but per rank it is that of the old ranks',
	'at-risk': 'wrong unless the job is set up as said here',
	reset: 'some or all of it starts again',
	dropped: 'left out',
	unsaved: 'not in the save',
};
