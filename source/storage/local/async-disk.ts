// What only a filesystem can do, for the watcher, which must go on answering while one hangs.
import {constants, createReadStream, createWriteStream} from 'node:fs';
import fs from 'node:fs/promises';
import {pipeline} from 'node:stream/promises';
import {codeOf} from '../../core/errors.js';

export {rename as renameAsync, symlink as symlinkAsync} from 'node:fs/promises';

export const readLinkAsync = async (path: string): Promise<string> => fs.readlink(path);

/** Makes a directory, unless it is there, that is as open as `original` and no more. */
export async function makeDirectoryLike(original: string, directory: string): Promise<void> {
	const {mode, gid} = await fs.stat(original);
	if (await fs.mkdir(directory, {recursive: true, mode: 0o700}) !== undefined) {
		const hasGroup = await fs.chown(directory, -1, gid).then(() => true, () => false);
		await fs.chmod(directory, (mode & (hasGroup ? 0o3777 : 0o707)) | 0o700).catch(() => undefined);
	}
}

/** Gives a file a second name that takes no space. Linux refuses to link another user's, but may make a reflink. */
export async function linkOrReflink(from: string, to: string): Promise<void> {
	try {
		await fs.link(from, to);
	} catch (error) {
		if (codeOf(error) === 'ENOENT' || !await tryReflink(from, to)) {
			throw error;
		}

		await copyTime(from, to);
	}
}

/** By a reflink where it can. */
export async function copyWithTime(from: string, to: string, signal: AbortSignal): Promise<void> {
	if (!await tryReflink(from, to)) {
		const {mode} = await fs.stat(from);
		const source = createReadStream(from, {highWaterMark: 2 ** 20});
		await pipeline(source, createWriteStream(to, {mode, flush: true}), {signal});
	}

	await copyTime(from, to);
}

async function tryReflink(from: string, to: string): Promise<boolean> {
	return fs.copyFile(from, to, constants.COPYFILE_FICLONE_FORCE).then(() => true, () => false);
}

/** Keeps the whole milliseconds. The quarter keeps the rounding of a float from losing one. */
async function copyTime(from: string, to: string): Promise<void> {
	const {mtimeMs} = await fs.stat(from, {bigint: true});
	await fs.utimes(to, new Date(), (Number(mtimeMs) + 0.25) / 1000);
}
