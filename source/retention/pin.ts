import fs from 'node:fs';
import path from 'node:path';
import {UserError} from '../checkpoint/errors.js';
import {formatSize} from '../text/format.js';
import type {Control} from '../engine/control.js';
import {
	attempt, changedError, exists, makeDirectory, rename, syncAll,
} from '../storage/files.js';
import {createStaging, recoverStagings} from '../storage/local/staging.js';
import {locateCheckpoint} from '../trainers/open.js';
import {diskHeadroom} from '../host/disk.js';
import {isWithin} from '../storage/paths.js';
import {parseName} from '../runs/entries.js';
import {loadSave} from '../runs/read-run.js';
import {keptDirectory, realPath} from '../runs/root.js';
import type {Save} from '../runs/save.js';
import {isUnfinished, problemsOf, statusOf} from '../runs/status.js';
import {whileReading} from '../state/leases.js';
import {enclosingSave} from '../state/records.js';
import {type FileSummary, listFiles, summariseFiles} from '../trainers/file-summary.js';
import {checkedCopies, reflink} from './copy.js';

export type PinOptions = {link?: boolean; keptDir?: string};

export type Pinned = {src: string; dst: string; method: 'reflink' | 'copy' | 'link' | 'already'; bytes: number; warnings: string[]};

/** Keeps a whole save beside its run, out of the trainer's reach. The copy appears complete or not at all. */
export async function pin(source: string, options: PinOptions, control: Control): Promise<Pinned> {
	const save = await pinnable(source);
	const fileSummary = save.fileSummary!;
	const destination = await keptPath(save.path, options);
	const home = path.dirname(destination);
	const warnings = [...recoverStagings(home, destination), ...problemsOf(save).slice(0, 1).map(problem => `${save.name} is damaged: ${problem}`)];
	const result = {
		src: save.path, dst: destination, bytes: fileSummary.bytes, warnings,
	};

	const earlier = await summariseFiles(destination);
	if (earlier && earlier.copyStamp !== fileSummary.copyStamp) {
		throw new UserError('uncoded', `${destination} holds another save of ${save.name}. Release it first with --undo, or move it away.`);
	}

	if (earlier) {
		return {...result, method: 'already'};
	}

	const staging = createStaging(home, destination);
	try {
		const copy = path.join(staging.path, 'copy');
		const method = await whileReading([save.path], async () => duplicate({from: save.path, to: copy, fileSummary}, options, control));
		rename(copy, destination);
		await syncAll([home]);
		return {...result, method};
	} finally {
		staging.discard();
	}
}

/** Removes the kept copy. `source` names the save in its run, where it may be no more, or the copy itself. */
export async function unpin(source: string, options: PinOptions): Promise<{src: string; dst: string; was_only_copy: boolean}> {
	const parent = path.dirname(source);
	const isCopy = options.keptDir === undefined && parent.endsWith('-kept');
	const original = isCopy ? path.join(parent.slice(0, -'-kept'.length), path.basename(source)) : (exists(source) ? saveAt(source) : source);
	const destination = await keptPath(original, options);
	const [copy, fileSummary] = [await summariseFiles(destination), await summariseFiles(original)];
	if (!copy) {
		throw new UserError('uncoded', `${path.basename(original)} is not pinned: there is no ${destination}.`);
	}

	if (!locateCheckpoint(destination)) {
		throw new UserError('uncoded', `${destination} is not a checkpoint, so it is left alone.`);
	}

	recoverStagings(path.dirname(destination), destination);
	// Moved out of sight first, so that half a copy never passes for a pin.
	const staging = createStaging(path.dirname(destination), destination);
	try {
		rename(destination, path.join(staging.path, 'copy'));
	} finally {
		staging.discard();
	}

	return {src: original, dst: destination, was_only_copy: copy.copyStamp !== fileSummary?.copyStamp};
}

async function pinnable(source: string): Promise<Save> {
	if (!exists(source)) {
		throw new UserError('uncoded', `${source} does not exist.`);
	}

	const target = saveAt(source);
	const name = path.basename(target);
	const save = await loadSave({
		name, path: target, isLink: false, ...parseName(name),
	});
	if (!save?.fileSummary || save.metadata?.format === undefined) {
		throw new UserError('uncoded', save?.metadata?.error ?? `${source} is not a checkpoint that ckptop reads.`);
	}

	if (save.metadata.format === 'forge') {
		throw new UserError('uncoded', `${source} is in a forge repository, which rotates nothing away, so it needs no pin.`);
	}

	// With no patience, only what is certainly missing counts.
	if (isUnfinished(statusOf(save, Date.now(), 0))) {
		throw new UserError('uncoded', `${name} is not complete, so it cannot be pinned. ${problemsOf(save)[0] ?? ''}`.trim());
	}

	return save;
}

// What the trainer rotates is the step's directory, with whatever lies beside the weights.
function saveAt(source: string): string {
	const located = locateCheckpoint(source)?.path ?? source;
	const isSave = parseName(path.basename(source)).number !== undefined && isWithin(located, source);
	return enclosingSave(isSave ? source : located);
}

async function keptPath(save: string, {keptDir}: PinOptions): Promise<string> {
	const root = path.dirname(save);
	const kept = keptDir ?? keptDirectory(root);
	if (isWithin(await realPath(kept), await realPath(root))) {
		throw new UserError('uncoded', `${kept} lies in the run directory, where the trainer could rotate it away. Choose another with --kept-dir.`);
	}

	return path.join(kept, path.basename(save));
}

async function duplicate({from, to, fileSummary}: {from: string; to: string; fileSummary: FileSummary}, {link}: PinOptions, control: Control): Promise<Pinned['method']> {
	const listing = await listFiles(from);
	const copies = (listing?.files ?? []).map(({name, stats}) => ({
		from: path.join(from, name), to: path.join(to, name), size: Number(stats.size), stats,
	}));
	const directories = new Set(copies.map(copy => path.dirname(copy.to)));
	for (const directory of directories) {
		makeDirectory(directory);
	}

	let method: Pinned['method'] = 'link';
	if (link) {
		for (const copy of copies) {
			attempt(`link ${copy.from} to`, copy.to, () => {
				fs.linkSync(fs.realpathSync(copy.from), copy.to);
			});
		}
	} else {
		const left = copies.filter(copy => !reflink(copy));
		requireRoom(to, left.reduce((sum, {size}) => sum + size, 0));
		await checkedCopies(left, control);
		method = left.some(({size}) => size > 0) ? 'copy' : 'reflink';
		for (const {to: file, stats} of copies) {
			attempt('date', file, () => {
				fs.utimesSync(file, new Date(), Number(stats.mtimeMs / 1000n));
			});
		}
	}

	await syncAll([...copies.map(copy => copy.to), ...directories]);
	const after = await summariseFiles(from);
	if (after?.stamp !== fileSummary.stamp) {
		throw changedError(from);
	}

	return method;
}

function requireRoom(destination: string, bytes: number): void {
	const {free} = diskHeadroom(destination);
	if (bytes > free) {
		throw new UserError('uncoded', `Not enough disk for the copy: it needs ${formatSize(bytes)}, and ${formatSize(free)} is free. --link takes no space.`);
	}
}
