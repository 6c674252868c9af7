// Staged output gets the permissions and the group that `cp -r` would have given it at its destination.
import process from 'node:process';
import {codeOf} from '../core/errors.js';
import {entriesIn, isDirectory, linkStatOf, nearestExisting, statOf} from '../storage/files.js';
import {setGroup, setMode} from '../storage/local/disk.js';
import {join} from '../storage/location.js';
import type {DiskStats} from '../storage/storage.js';

const setgid = 0o2000;
const everyone = 0o777;
const ownerBits = 0o700;
const groupBits = 0o070;

// Some filesystems have no modes or groups, and only a member of a group may give a file to it.
const refusalCodes = new Set(['EPERM', 'ENOTSUP', 'EOPNOTSUPP', 'ENOSYS', 'EINVAL']);

/** The permission bits that an entry may keep, by its path within the staged tree. */
type Limit = (name: string, isDirectory: boolean) => number;

/** Makes the output no more open than the most private of `sources`, the files and directories it is made from. */
export function limitPermissions(
	staged: string,
	{sources, destination}: {sources: string[]; destination: string},
): void {
	const limits = {file: everyone, directory: everyone};
	for (const source of sources) {
		const stats = statOf(source);
		limits[stats?.kind === 'directory' ? 'directory' : 'file'] &= stats?.disk?.mode ?? everyone;
	}

	applyLimit(staged, destination, (_, isDirectory) => isDirectory ? limits.directory : limits.file);
}

/** For a copy of `original`: each file and directory is no more open than its counterpart there. */
export function copyPermissions(
	staged: string,
	{original, destination}: {original: string; destination: string},
): void {
	applyLimit(staged, destination, name => statOf(join(original, name))?.disk?.mode ?? everyone);
}

function applyLimit(staged: string, destination: string, limit: Limit): void {
	const replaced = statOf(destination);
	const surroundings = statOf(nearestExisting(destination))!.disk!;
	const hasSharedGroup = (surroundings.mode & setgid) !== 0 || replaced?.kind === 'file';
	// The staging directory may lie elsewhere, and have passed on a group that the destination would not.
	const hasForeignGroup = (statOf(join(staged, '..'))!.disk!.mode & setgid) !== 0;
	const ownGroup = hasForeignGroup ? process.getegid?.() : undefined;
	const group = hasSharedGroup ? surroundings.group : ownGroup;

	const visit = (name: string): void => {
		const path = join(staged, name);
		const {kind, disk} = linkStatOf(path)!;
		if (kind === 'directory') {
			for (const entry of entriesIn(path)) {
				visit(join(name, entry.name));
			}

			const mode = (disk!.mode & everyone & (limit(name, true) | ownerBits)) | (surroundings.mode & setgid);
			change(path, disk!, {mode, group});
		} else if (kind === 'file' && disk!.hardLinks <= 1) {
			// A hard link is skipped, since its permissions are the original's too.
			const earlier = replaced?.kind === 'file' ? surroundings.mode : everyone;
			change(path, disk!, {mode: disk!.mode & ((limit(name, false) & earlier) | ownerBits), group});
		}
	};

	visit('');
	// `cp` would have put the files into the directory that is there, and left that as it was.
	if (replaced?.kind === 'directory' && isDirectory(staged)) {
		change(staged, statOf(staged)!.disk!, {mode: surroundings.mode | ownerBits, group: surroundings.group});
	}
}

function change(path: string, current: DiskStats, {mode, group = current.group}: {mode: number; group?: number}): void {
	const hasGroup = group === current.group || isAllowed(() => {
		setGroup(path, group);
	});
	// If the group could not be set, the group that it has instead gets only the rights of everyone else.
	const wanted = hasGroup ? mode : mode & ~(groupBits & ~(mode << 3));
	if (wanted !== current.mode) {
		isAllowed(() => {
			setMode(path, wanted);
		});
	}
}

function isAllowed(operation: () => void): boolean {
	try {
		operation();
		return true;
	} catch (error) {
		if (refusalCodes.has(codeOf(error) ?? '')) {
			return false;
		}

		throw error;
	}
}
