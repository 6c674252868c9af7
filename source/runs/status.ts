import path from 'node:path';
import type {Save} from './save.js';

/** A `husk` is what verl's rotation leaves of a save. The app adds `queued` and `verifying`. */
export type Status = 'writing' | 'stalled' | 'husk' | 'unchecked' | 'queued' | 'verifying' | 'ok' | 'corrupt' | 'non-finite';

export const defaultStallSeconds = 120;

// How long a save that is sound so far, but lacks its trainer's last file, is given to go on.
const settleMilliseconds = 30_000;
// A file that is overwritten in place looks corrupt until it is whole.
const overwriteMilliseconds = 3000;

export function statusOf(save: Save, now = Date.now(), stallSeconds = defaultStallSeconds): Status {
	const {metadata, verdict} = save;
	const quiet = now - save.changedAt;
	const finding = verdict?.status ?? metadata?.problem?.status;
	if (isHusk(save)) {
		return 'husk';
	}

	if (save.kind === 'staging' || finding === 'incomplete' || holdsNothingYet(save)) {
		return quiet < stallSeconds * 1000 ? 'writing' : 'stalled';
	}

	const patience = finding === 'corrupt' ? overwriteMilliseconds : (lacksLastFile(save) ? settleMilliseconds : 0);
	return !verdict && patience > 0 && quiet < Math.min(patience, stallSeconds * 1000) ? 'writing' : finding ?? 'unchecked';
}

export const isUnfinished = (status: Status): boolean => status === 'writing' || status === 'stalled';
export const isDamaged = (status: Status): status is 'corrupt' | 'non-finite' => status === 'corrupt' || status === 'non-finite';
/** Known not to be worth resuming from. */
export const isBad = (status: Status): boolean => isDamaged(status) || status === 'stalled' || status === 'husk';

/** Everything known to be wrong with a save, worst first. */
export function problemsOf({metadata, verdict, kind}: Save): string[] {
	const found = verdict?.problems.map(problem => problem.message) ?? [metadata?.problem?.message ?? metadata?.error].filter(message => message !== undefined);
	return found.length === 0 && kind === 'staging' ? ['The trainer has not yet given it its final name.'] : found;
}

function holdsNothingYet({metadata}: Save): boolean {
	return metadata !== undefined && metadata.format === undefined && metadata.error === undefined && metadata.problem === undefined;
}

function isHusk({fileSummary}: Save): boolean {
	return fileSummary?.fileCount === 1 && fileSummary.markers[0] === 'data.pt';
}

// These prove nothing, since copies of checkpoints often lack them, so they only delay the verdict.
function lacksLastFile({name, kind, fileSummary, metadata}: Save): boolean {
	const inner = path.basename(metadata?.sources[0] ?? '');
	const isDcp = metadata?.format === 'dcp';
	const lastFiles: Array<[boolean, string]> = [
		[inner === 'actor', 'data.pt'],
		[inner === 'model_and_optim', '.metadata.json'],
		[isDcp && name.startsWith('iter_'), 'metadata.json'],
		[isDcp && name.endsWith('.ckpt'), 'meta.pt'],
		[kind === 'counter', 'random_states_0.pkl'],
	];
	return lastFiles.some(([applies, marker]) => applies && !fileSummary?.markers.includes(marker));
}
