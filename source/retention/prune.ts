import fs from 'node:fs/promises';
import path from 'node:path';
import {
	FileError, UserError, codeOf, messageOf,
} from '../checkpoint/errors.js';
import type {Control} from '../engine/control.js';
import {verifiesOk} from '../runs/newest-good.js';
import {readRun} from '../runs/read-run.js';
import type {Row} from '../runs/rows.js';
import type {Save} from '../runs/save.js';
import {statusOf} from '../runs/status.js';
import {whileReading} from '../state/leases.js';
import {forgetCheckpoint} from '../state/records.js';
import {summariseFiles} from '../trainers/file-summary.js';
import {readPins} from './pins.js';
import {findProtection} from './protection.js';
import {type Policy, keptByPolicy} from './policy.js';

/** `only` names the saves to delete, in place of a policy. */
export type PruneOptions = Policy & {only?: string[]; yes?: boolean; keptDir?: string; stallAfter: number};

/** With no `keptBecause`, the save is deleted, or would be. */
export type Decision = Row & {keptBecause?: string};

// Without these no trainer takes what is left for a checkpoint, should we be cut off half way.
const markers = ['manifest.json', '.metadata', 'trainer_state.json', 'sharding_meta.json'];

export async function prune(root: string, options: PruneOptions, control: Control): Promise<Decision[]> {
	const saves = await readRun(root);
	if (saves.some(({kind}) => kind === 'manifest')) {
		throw new UserError('uncoded', `${root} is a forge repository. Its versions share their shards, so ckptop deletes nothing in it.`);
	}

	const unknown = options.only?.find(name => !saves.some(save => save.name === name));
	if (unknown !== undefined) {
		throw new UserError('uncoded', `${root} has no checkpoint named ${unknown}.`);
	}

	const lastGood = await findLastGood(saves, options.only ?? [], control);
	// The lease stops a second ckptop from deleting the one that we count on.
	return whileReading(lastGood ? [lastGood.path] : [], async () => {
		const decisions = await decide(root, saves, lastGood, options);
		for (const decision of decisions.filter(({keptBecause}) => options.yes && keptBecause === undefined)) {
			control.signal?.throwIfAborted();
			// eslint-disable-next-line no-await-in-loop -- Each deletion is checked against the run as the one before has left it.
			decision.keptBecause = await deleteIfStillSafe(decision.save, {root, saves, lastGood}, options);
		}

		return decisions;
	});
}

// The user may delete the newest good one by name, as long as another is left. A copy such as `best` may lack the optimizer, so it is the last resort.
async function findLastGood(saves: Save[], named: string[], control: Control): Promise<Save | undefined> {
	const preference = (save: Save): number => (named.includes(save.name) ? 2 : 0) + (save.kind === 'other' ? 1 : 0);
	for (const save of saves.filter(({isLink}) => !isLink).toReversed().toSorted((a, b) => preference(a) - preference(b))) {
		// eslint-disable-next-line no-await-in-loop
		if (await verifiesOk(save, control)) {
			return save;
		}
	}

	return undefined;
}

async function decide(root: string, saves: Save[], lastGood: Save | undefined, options: PruneOptions): Promise<Decision[]> {
	const pins = await readPins(root, saves, options.keptDir);
	const rows = saves.map(save => ({save, status: statusOf(save, Date.now(), options.stallAfter), pin: pins.get(save)}));
	const protectionOf = await findProtection(root, saves, options.stallAfter);
	const guardOf = (save: Save): string | undefined => protectionOf(save) ?? (save === lastGood ? 'it is the last good checkpoint' : undefined);
	const {only} = options;
	if (only) {
		return rows.filter(({save}) => only.includes(save.name)).map(row => ({...row, keptBecause: guardOf(row.save)}));
	}

	const kept = keptByPolicy(rows, options);
	const lacksGood = lastGood ? undefined : 'no checkpoint of the run verifies';
	return rows.map(row => ({...row, keptBecause: kept.get(row.save) ?? guardOf(row.save) ?? lacksGood}));
}

async function deleteIfStillSafe(save: Save, {root, saves, lastGood}: {root: string; saves: Save[]; lastGood?: Save}, options: PruneOptions): Promise<string | undefined> {
	const protectionOf = await findProtection(root, saves, options.stallAfter);
	const reason = protectionOf(save)
		?? (await hasChanged(save) ? 'it has just changed' : undefined)
		?? (lastGood && await hasChanged(lastGood) ? `${lastGood.name}, the last good checkpoint, has just changed` : undefined);
	if (reason === undefined) {
		await remove(save);
	}

	return reason;
}

async function hasChanged(save: Save): Promise<boolean> {
	const fileSummary = await summariseFiles(save.path);
	return fileSummary?.stamp !== save.fileSummary?.stamp;
}

// It is not renamed first, since a stranger in the run directory upsets some trainers. `rm` follows no symlink.
async function remove(save: Save): Promise<void> {
	try {
		const stats = await fs.lstat(save.path);
		await Promise.all(markers.filter(() => stats.isDirectory()).map(async marker => fs.rm(path.join(save.path, marker), {force: true, recursive: true})));
		await fs.rm(save.path, {recursive: true, force: true});
	} catch (error) {
		throw new FileError(codeOf(error) ?? 'EIO', `${save.path} could not be deleted: ${messageOf(error)}`);
	}

	await Promise.all([save.path, ...save.metadata?.sources ?? []].map(async source => forgetCheckpoint(source)));
}
