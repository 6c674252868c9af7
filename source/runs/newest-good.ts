import fs from 'node:fs';
import path from 'node:path';
import {UserError} from '../checkpoint/errors.js';
import type {Control} from '../engine/control.js';
import {locateCheckpoint} from '../trainers/open.js';
import type {Verdict} from '../operations/verify.js';
import {listEntries, parseName} from './entries.js';
import {loadSave, newestFirst} from './read-run.js';
import {requireRoot} from './root.js';
import {
	type Save, isAlias, joinVerdicts, stepOf,
} from './save.js';
import {enclosingSave} from '../state/records.js';
import {summariseFiles} from '../trainers/file-summary.js';
import {verifyAndStore} from '../state/verdicts.js';

export type Selection = {last: number; every?: number; onSkip?: (save: Save) => void};

// It is only for a hint, which must not keep an error waiting.
const othersTried = 50;

/** The newest `last` checkpoints that verify, at least `every` steps apart, oldest first. There may be fewer. */
export async function verifiedCheckpoints(directory: string, selection: Selection, control: Control): Promise<string[]> {
	const saves = await newestGood(await requireRoot(directory), selection, control);
	return saves.map(save => save.path).toReversed();
}

/** As `verifiedCheckpoints`, newest first. */
export async function newestGood(root: string, {last, every = 1, onSkip}: Selection, control: Control): Promise<Save[]> {
	const good: Save[] = [];
	for await (const save of newestFirst(root)) {
		const [step, later] = [stepOf(save), good.length > 0 ? stepOf(good.at(-1)!) : undefined];
		if (every > 1 && step === undefined && save.metadata?.format) {
			throw new UserError('uncoded', `${save.name} records no step, so checkpoints cannot be spaced by steps.`);
		}

		if ((good.length > 0 && isAlias(save)) || (later !== undefined && step !== undefined && later - step < every)) {
			continue;
		}

		if (await verifiesOk(save, control)) {
			good.push(save);
		} else {
			onSkip?.(save);
		}

		if (good.length === last) {
			break;
		}
	}

	return good;
}

/** The newest other checkpoint of the run around `source` that a stored verdict says is good. */
export async function newestKnownGood(source: string): Promise<Save | undefined> {
	const damaged = enclosingSave(locateCheckpoint(source)?.path ?? source);
	const entries = parseName(path.basename(damaged)).number === undefined ? [] : await listEntries(path.dirname(damaged));
	const others = entries.filter(entry => (entry.kind === 'step' || entry.kind === 'counter') && entry.path !== damaged);
	for (const entry of others.toSorted((a, b) => b.number! - a.number!).slice(0, othersTried)) {
		// eslint-disable-next-line no-await-in-loop
		const save = await loadSave(entry, 'never');
		if (save?.verdict?.status === 'ok') {
			return save;
		}
	}

	return undefined;
}

/** Verifies a save unless its verdict is known, and leaves the verdict on it. */
export async function verifiesOk(save: Save, control: Control): Promise<boolean> {
	if (save.kind === 'staging' || save.metadata?.problem !== undefined) {
		return false;
	}

	try {
		save.verdict ??= await verifyParts(save, control);
	} catch (error) {
		// One that is rotated away or saved again meanwhile is simply not the one. A failing disk is no reason to resume from older work.
		const fileSummary = fs.existsSync(save.path) ? await summariseFiles(save.path) : undefined;
		if (control.signal?.aborted === true || fileSummary?.stamp === save.fileSummary?.stamp) {
			throw error;
		}
	}

	return save.verdict?.status === 'ok';
}

async function verifyParts({metadata, fileSummary}: Save, control: Control): Promise<Verdict | undefined> {
	if (!fileSummary && metadata?.error !== undefined) {
		throw new UserError('uncoded', metadata.error);
	}

	const verdicts: Verdict[] = [];
	for (const source of metadata?.sources ?? []) {
		// eslint-disable-next-line no-await-in-loop -- Each already uses every worker.
		verdicts.push(await verifyAndStore(source, {}, control));
	}

	return joinVerdicts(verdicts);
}
