import path from 'node:path';
import {openFilesUnder} from '../host/open-files.js';
import {isWithin} from '../storage/paths.js';
import {realPath} from '../runs/root.js';
import type {Save} from '../runs/save.js';
import {statusOf} from '../runs/status.js';
import {readLeases} from '../state/leases.js';
import {isNamedBy, readTrackers} from '../trainers/trackers.js';

/** Looks at the run as it is now. The function that it returns says why a save must not be deleted, if it must not. */
export async function findProtection(root: string, saves: Save[], stallSeconds: number): Promise<(save: Save) => string | undefined> {
	const realRoot = await realPath(root);
	const trackers = await readTrackers(root);
	const leases = await readLeases();
	const readers = [...leases.flatMap(({pid, paths}) => paths.map(file => ({file, pid}))), ...openFilesUnder(realRoot)];
	const links = await Promise.all(saves.map(async save => {
		const targets = [...(save.isLink ? [await realPath(save.path)] : []), ...save.fileSummary?.links ?? []];
		return targets.map(target => ({save, target}));
	}));
	const targets = links.flat();

	return save => {
		// Not resolved: deleting a link leaves what it leads to alone.
		const place = path.join(realRoot, save.name);
		const tracker = trackers.find(candidate => isNamedBy(candidate, save));
		const reader = readers.find(({file}) => isWithin(file, place));
		const link = targets.find(({save: other, target}) => other !== save && isWithin(target, place));
		const reasons = [
			save.metadata?.format === 'forge' && 'it is in a forge repository',
			!save.fileSummary && `it cannot be read (${save.metadata?.error})`,
			statusOf(save, Date.now(), stallSeconds) === 'writing' && 'it is being written',
			reader && `process ${reader.pid} is using it`,
			tracker && `${tracker.file} names it`,
			link && `${link.save.name} links to it`,
		];
		return reasons.find(reason => typeof reason === 'string');
	};
}
