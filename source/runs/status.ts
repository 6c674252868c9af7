import {capabilitiesOf} from '../storage/back-ends.js';
import {isHusk, lacksLastFile} from '../saves/resume.js';
import type {Save} from './save.js';

/** A `husk` is what verl's rotation leaves of a save. Only the watcher gives `queued` and `verifying`. */
export type Status
	= | 'writing'
		| 'stalled'
		| 'husk'
		| 'unchecked'
		| 'queued'
		| 'verifying'
		| 'ok'
		| 'corrupt'
		| 'non-finite';

export const defaultStallSeconds = 120;

const milliseconds = {
	/** How long a save that is sound so far may take to get the file that its trainer writes last. */
	forLastFile: 30_000,
	/** How long a corrupt file is taken for one that is being overwritten in place. */
	forOverwrite: 3000,
	/** An object appears in a bucket only when it is whole, so a large save seems not to grow for this long. */
	leastStallInBucket: 600_000,
};

export function statusOf(save: Save, now = Date.now(), stallSeconds = defaultStallSeconds): Status {
	const {name, kind, metadata, verdict} = save;
	const finding = verdict?.status ?? metadata?.problem?.status;
	const holdsSoundModel = finding === 'ok' || (finding === undefined && metadata?.format !== undefined);
	if (!holdsSoundModel && isHusk(name, fileNamesOf(save))) {
		return 'husk';
	}

	const stillFor = now - save.changedAt;
	const {isRemote} = capabilitiesOf(save.path);
	const stallAfter = Math.max(stallSeconds * 1000, isRemote ? milliseconds.leastStallInBucket : 0);
	if (kind === 'staging' || finding === 'incomplete' || holdsNothingYet(save)) {
		return stillFor < stallAfter ? 'writing' : 'stalled';
	}

	return !verdict && mayBeUnderWay(save, stillFor, stallAfter) ? 'writing' : finding ?? 'unchecked';
}

function mayBeUnderWay(save: Save, stillFor: number, stallAfter: number): boolean {
	// A time in the future says nothing of how long it has been still, and must not hide what was found.
	const isRecent = (limit: number): boolean => Math.abs(stillFor) < Math.min(limit, stallAfter);
	return save.metadata?.problem?.status === 'corrupt'
		? isRecent(milliseconds.forOverwrite)
		: isRecent(milliseconds.forLastFile) && lacksLastFile(save.name, fileNamesOf(save));
}

export const isUnfinished = (status: Status): boolean => status === 'writing' || status === 'stalled';

export function isDamaged(status: string): status is 'corrupt' | 'non-finite' {
	return status === 'corrupt' || status === 'non-finite';
}

/** Whether it is known to be of no use for resuming. */
export const isBad = (status: Status): boolean => isDamaged(status) || status === 'stalled' || status === 'husk';

/** Everything known to be wrong with a save, worst first. */
export function problemsOf({metadata, verdict, kind}: Save): string[] {
	const fromMetadata = [metadata?.problem?.message ?? metadata?.error].filter(message => message !== undefined);
	const problems = verdict?.problems.map(({message}) => message) ?? fromMetadata;
	const isOnlyUnnamed = problems.length === 0 && kind === 'staging';
	return isOnlyUnnamed ? ['The trainer has not yet given it its final name.'] : problems;
}

const fileNamesOf = ({fileSummary}: Save): string[] => fileSummary?.names ?? [];

/** Its metadata has been read, and shows neither a model nor a fault. */
export function holdsNothingYet({metadata}: Save): boolean {
	return metadata !== undefined && (metadata.format ?? metadata.error ?? metadata.problem) === undefined;
}
