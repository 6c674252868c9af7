import type {ResumeAdvice} from '../models/resuming/advice.js';
import {describeReadiness, instructionsOf, outcomeMeanings} from '../models/resuming/wording.js';
import {columns} from './columns.js';

const indented = (text: string): string[] => text.split('\n').map(line => `  ${line}`);

/** How to resume, for people. `subject` stands for the save. */
export function resumeLines(advice: ResumeAdvice, subject: string): string[] {
	const {first, components, notes} = advice;
	const instructions = instructionsOf(advice);
	const isUsable = Object.values(components).some(outcome => outcome !== 'unsaved');
	const outcomes = Object.entries(components).map(([name, outcome]) => ['', name, outcome, outcomeMeanings[outcome]]);
	const sections = [
		[describeReadiness(advice, subject)],
		first.flatMap(({reason, command}) => [...`First: ${reason}`.split('\n'), ...command ? indented(command) : []]),
		instructions.flatMap(({heading, text}) => [`${heading}:`, ...indented(text)]),
		isUsable ? columns(outcomes) : [],
		notes,
	];
	return sections.filter(lines => lines.length > 0).flatMap((lines, index) => index === 0 ? lines : ['', ...lines]);
}
