// Copies a whole save, to a disk or a bucket, and reads the copy back.
import {FileError, UserError} from '../../../core/errors.js';
import type {StoredFile} from '../../../core/file-table.js';
import {mention} from '../../../core/mentions.js';
import {formatSize} from '../../../core/text.js';
import type {Control} from '../../../engine/control.js';
import {copiedOutput, writingPlan} from '../../../engine/plan.js';
import {writeOutputs} from '../../../engine/run.js';
import {copyIntoBucket} from '../../../output/bucket.js';
import {type Guards, requireMemory} from '../../../output/headroom.js';
import {copyPermissions} from '../../../output/permissions.js';
import {isStray, makeDirectory, realPath, refresh, requireUnchanged, syncAll} from '../../../storage/files.js';
import {diskHeadroom} from '../../../storage/host/disk.js';
import {hardLink, reflink, setModifiedAt} from '../../../storage/local/disk.js';
import {basename, dirname, isWithin, join, relative} from '../../../storage/location.js';
import {type Placement, type Transaction, outputDirectory} from '../../../storage/transaction.js';
import {removeEntries} from '../remove.js';
import {type TreeEntry, walkTree} from '../tree.js';
import {sha256Of} from './checksums.js';

/** An entry to copy, and its name within the directory that receives it. */
export type Copy = TreeEntry & {
	newName: string;
	/** The trainer keeps it outside the save, and may write the next save's state over it. */
	isShared?: boolean;
};

export type CopyMethod = 'reflink' | 'copy' | 'link';

/** The SHA-256 of each file, by its new name. */
export type CopyDigests = Map<string, string>;

export const filesAmong = (copies: Copy[]): Copy[] => copies.filter(({stats}) => stats.kind === 'file');

/** The entries that do not go inside another, in the order in which they were listed. */
export function topEntriesOf(copies: Copy[]): Copy[] {
	const names = new Set(copies.map(({newName}) => newName));
	return copies.filter(({newName}) => !names.has(dirname(newName)));
}

const storedFileOf = ({path, stats: {size, version}}: Copy): StoredFile => ({path, size, version});

export const bytesToCopy = (copies: Copy[]): number => filesAmong(copies).reduce((sum, {stats}) => sum + stats.size, 0);

/** Everything in some entries of `directory`, known or not, through symbolic links. */
export function listCopies(directory: string, tops: Array<{name: string; newName: string}>): Copy[] {
	const copies = tops.flatMap(({name, newName}) => [...walkTree(directory, name, {followsLinks: true})]
		.filter(entry => !isStray(basename(entry.name)) || entry.stats.kind === 'directory')
		.map(entry => ({...entry, newName: newName + entry.name.slice(name.length)})));

	const special = copies.find(({stats}) => stats.kind === 'link' || stats.kind === 'other');
	if (special) {
		const what = special.stats.kind === 'link' ? 'a link that leads nowhere' : 'a pipe, socket or device';
		const message = `${special.path} is ${what}, so the copy could not hold the whole save. Move it away first.`;
		throw new UserError('cannot-copy', message, {path: special.path});
	}

	return copies;
}

export async function digestOriginals(copies: Copy[], control: Control): Promise<CopyDigests> {
	const files = filesAmong(copies);
	const digests = await sha256Of(files.map(({path}) => path), control);
	return new Map(files.map(({newName}, index) => [newName, digests[index]!]));
}

/** They apply to a copy on a tmpfs, which takes memory for as long as it is there. */
export type MemoryGuards = Partial<Pick<Guards, 'memoryFloor' | 'allowLarge'>>;

export type StagedCopy = {method: CopyMethod; digests: CopyDigests; placements: Placement[]};

/** Copies into a staging directory in the cheapest way that is safe from the trainer, or else with `link`. */
export async function stageCopy(
	staging: Transaction,
	copies: Copy[],
	{destination, link = false, guards}: {destination: string; link?: boolean; guards: MemoryGuards},
	control: Control,
): Promise<StagedCopy> {
	const directory = join(staging.path, outputDirectory);
	const stagedPath = ({newName}: Copy): string => join(directory, newName);
	const files = filesAmong(copies);
	const folders = new Set(copies.map(copy =>
		copy.stats.kind === 'directory' ? stagedPath(copy) : dirname(stagedPath(copy))));
	for (const folder of folders) {
		makeDirectory(folder);
	}

	const isLinked = ({isShared}: Copy): boolean => link && !isShared;
	for (const file of files.filter(file => isLinked(file))) {
		hardLink(realPath(file.path), stagedPath(file));
	}

	const separate = files.filter(file => !isLinked(file));
	const toCopy = separate.filter(file => !reflink(file.path, stagedPath(file)));
	const written = await copyBytes(directory, toCopy, guards, control);
	const digests = await readBack(directory, files, written, control);
	for (const file of separate) {
		setModifiedAt(stagedPath(file), file.stats.modifiedAt);
	}

	const tops = topEntriesOf(copies);
	for (const copy of [...tops, ...files.filter(({isShared}) => isShared)]) {
		copyPermissions(stagedPath(copy), {original: copy.path, destination: join(destination, copy.newName)});
	}

	await syncAll([...files.map(file => stagedPath(file)), ...new Set([directory, ...folders])]);
	const placements = tops.map(({newName}) =>
		({staged: join(outputDirectory, newName), target: join(destination, newName)}));
	const method = toCopy.some(({stats}) => stats.size > 0) ? 'copy' : 'reflink';
	return {method: link ? 'link' : method, digests, placements};
}

async function copyBytes(
	directory: string,
	files: Copy[],
	{memoryFloor = 0, allowLarge = false}: MemoryGuards,
	control: Control,
): Promise<CopyDigests> {
	const [needed, {free, total, isMemory}] = [bytesToCopy(files), diskHeadroom(directory)];
	// Some network filesystems report no size at all.
	if (needed > free && total > 0) {
		const amounts = `it needs ${formatSize(needed)}, and ${formatSize(free)} is free`;
		const message = `Not enough disk for the copy: ${amounts}. A pin with ${mention('link')} takes no space.`;
		throw new UserError('not-enough-disk', message, {path: directory, needed, free});
	}

	if (isMemory && needed > 0) {
		requireMemory(needed, {memoryFloor, allowLarge, jobs: control.jobs, offRoot: false});
	}

	const outputs = files.map(file => copiedOutput(file.newName, storedFileOf(file)));
	const hashed = new Set(files.map(({newName}) => newName));
	return writeOutputs(writingPlan(outputs, false), control, {phase: 'pin', directory, hashed});
}

/** Hashes the copies. It fails if one is not as `expected`, or if an original has changed since it was listed. */
async function readBack(
	directory: string,
	files: Copy[],
	expected: CopyDigests,
	control: Control,
): Promise<CopyDigests> {
	const digests = await digestOriginals(files.map(file => ({...file, path: join(directory, file.newName)})), control);
	requireUnchanged(files.map(file => storedFileOf(file)));
	const wrong = files.find(({newName}) => expected.has(newName) && expected.get(newName) !== digests.get(newName));
	if (wrong) {
		const {path} = wrong;
		throw new FileError('EIO', `The copy of ${path} does not read back as it was written.`, {path});
	}

	return digests;
}

/**
Copies into a bucket, where entries appear one at a time. `digests` are those of the originals.
If anything fails, `confirm` included, the entries that were made are removed again.
*/
export async function uploadCopy(
	copies: Copy[],
	{destination, digests, confirm}: {destination: string; digests: CopyDigests; confirm?: () => Promise<void>},
	control: Control,
): Promise<void> {
	const made: TreeEntry[] = [];
	try {
		for (const top of topEntriesOf(copies)) {
			const inTop = filesAmong(copies).filter(({newName}) => isWithin(newName, top.newName));
			const files = inTop.map(file =>
				({name: relative(top.newName, file.newName) || basename(top.newName), from: storedFileOf(file)}));
			const shape = top.stats.kind === 'file' ? 'file' : 'directory';
			// eslint-disable-next-line no-await-in-loop -- A save must not appear before its companions.
			await copyIntoBucket({destination: join(destination, top.newName), shape, files}, control);
			made.push(...inTop.map(file => ({...file, path: join(destination, file.newName)})));
		}

		refresh(destination);
		await readBack(destination, filesAmong(copies), digests, control);
		await confirm?.();
	} catch (error) {
		await removeEntries(made).catch(() => undefined);
		throw error;
	}
}
