import {UserError} from '../../../core/errors.js';
import type {Control} from '../../../engine/control.js';
import {entryAt} from '../../entries.js';
import {loadSave} from '../../read-run.js';
import {type Save, lastingName} from '../../save.js';
import {isUnfinished, problemsOf, statusOf} from '../../status.js';
import {whileReading} from '../../leases.js';
import {exists, isFile, isStray} from '../../../storage/files.js';
import {requireLocal} from '../../../storage/local/disk.js';
import {recoverStagings} from '../../../storage/local/staging.js';
import {basename, dirname, isUrl, join} from '../../../storage/location.js';
import {notACheckpoint} from '../../../saves/foreign.js';
import {walkTree} from '../tree.js';
import type {Copy, CopyMethod} from './copy.js';
import {pinInBucket, pinOnDisk} from './make.js';
import {placesOf, wholeSaveOf} from './places.js';
import {filesOf, findTarget, pinNameOf} from './target.js';

export type PinOptions = {link?: boolean; keptDir?: string};

export type Pinned = {src: string; dst: string; method: CopyMethod | 'already'; bytes: number; warnings: string[]};

/** Keeps a whole save beside its run, out of the trainer's reach. The pin appears complete or not at all. */
export async function pin(source: string, options: PinOptions, control: Control): Promise<Pinned> {
	const save = await loadPinnable(source);
	const places = placesOf(save.path, options.keptDir);
	if (options.link) {
		requireLocal(save.path, '--link');
		requireLocal(places.kept, '--link');
	}

	const copies = listCopies(save);
	const warnings = [
		...isUrl(places.kept) ? [] : recoverStagings(places.kept, join(places.kept, lastingName(save))),
		...problemsOf(save).slice(0, 1).map(problem => `${save.name} is damaged: ${problem}`),
	];

	const {target, isPinned} = await findTarget({save, places, copies}, control);
	const bytes = filesOf(copies).reduce((sum, {stats}) => sum + stats.size, 0);
	const result = {src: save.path, dst: join(places.kept, pinNameOf(target)), bytes, warnings};
	if (isPinned) {
		return {...result, method: 'already'};
	}

	const isUnnumberedFile = save.kind === 'other' && isFile(save.path);
	const isOverwrittenInPlace = isUnnumberedFile || lastingName(save) !== save.name;
	if (options.link && isOverwrittenInPlace) {
		warnings.push(`The trainer may overwrite ${save.name}, and with it a hard link, so this is a copy.`);
	}

	const link = options.link === true && !isOverwrittenInPlace;
	const method = await whileReading([save.path], async () =>
		isUrl(places.kept) ? pinInBucket(target, control) : pinOnDisk(target, {link}, control));
	return {...result, method};
}

async function loadPinnable(source: string): Promise<Save> {
	if (!exists(source)) {
		throw new UserError('not-found', `${source} does not exist.`, {path: source});
	}

	const save = await loadSave(await entryAt(wholeSaveOf(source)));
	if (!save?.fileSummary || save.metadata?.format === undefined) {
		const error = save?.metadata?.error;
		throw error === undefined ? notACheckpoint(source) : new UserError('not-a-checkpoint', error, {path: source});
	}

	if (save.metadata.format === 'forge') {
		const message = `${source} is in a forge repository, which rotates nothing away, so it needs no pin.`;
		throw new UserError('forge-repository', message, {path: source});
	}

	// With a stall time of 0, a save counts as unfinished only if files are missing, and not because it is recent.
	if (isUnfinished(statusOf(save, Date.now(), 0))) {
		const message = `${save.name} is not complete, so it cannot be pinned. ${problemsOf(save)[0] ?? ''}`;
		throw new UserError('incomplete', message.trim(), {path: save.path});
	}

	return save;
}

/** Everything in the save, known or not, through symbolic links. */
function listCopies(save: Save): Copy[] {
	const copies = [...save.companions, save.name].flatMap(name => {
		const pinnedTop = lastingName({...save, name});
		return [...walkTree(dirname(save.path), name, {followsLinks: true})]
			.filter(entry => !isStray(basename(entry.name)) || entry.stats.kind === 'directory')
			.map(entry => ({...entry, pinnedName: pinnedTop + entry.name.slice(name.length)}));
	});

	const special = copies.find(({stats}) => stats.kind === 'link' || stats.kind === 'other');
	if (special) {
		const what = special.stats.kind === 'link' ? 'a link that leads nowhere' : 'a pipe, socket or device';
		const message = `${special.path} is ${what}, so the pin could not hold the whole save. Move it away first.`;
		throw new UserError('cannot-copy', message, {path: special.path});
	}

	return copies;
}
