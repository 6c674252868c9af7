import fs from 'node:fs';
import {promisify} from 'node:util';
import {codeOf} from '../../core/errors.js';
import type {BackEnd, Capabilities, DirectoryEntry, Handle, Kind, OpenMode, Stats} from '../storage.js';

const openFlags: Record<OpenMode, string> = {read: 'r', update: 'r+', create: 'w', 'create-new': 'wx'};
const bytesPerBlock = 512;

// A scan makes thousands of these calls, and the callback forms cost much less than those of `fs/promises`.
const stat = promisify(fs.stat);
const lstat = promisify(fs.lstat);
const readdir = promisify(fs.readdir);

export const localCapabilities: Capabilities = {
	hasAtomicRename: true,
	hasRandomWrites: true,
	hasLinks: true,
	hasFreeSpace: true,
	hasChangeEvents: true,
	hasDirectoryTimes: true,
	hasContentVersions: false,
	isRemote: false,
};

/** The back end for every path that is not a URL. */
export const localStorage: BackEnd = {
	stat(path, followsLinks) {
		try {
			const stats = (followsLinks ? fs.statSync : fs.lstatSync)(path, {bigint: true, throwIfNoEntry: false});
			return stats && statsOf(stats);
		} catch (error) {
			requireAbsence(error);
			return undefined;
		}
	},
	async statAsync(path, followsLinks) {
		try {
			return statsOf(await (followsLinks ? stat : lstat)(path, {bigint: true}));
		} catch (error) {
			requireAbsence(error);
			return undefined;
		}
	},
	list: directory => fs.readdirSync(directory, {withFileTypes: true}).map(entry => entryOf(entry)),
	async listAsync(directory) {
		const entries = await readdir(directory, {withFileTypes: true});
		return entries.map(entry => entryOf(entry));
	},
	realPath: path => fs.realpathSync.native(path),
	realPathAsync: async path => fs.promises.realpath(path),
	readFile: path => fs.readFileSync(path),
	readFileAsync: async path => fs.promises.readFile(path),
	open: (path, mode) => handleOf(fs.openSync(path, openFlags[mode])),
	makeDirectory: (path, mode) => fs.mkdirSync(path, {recursive: true, mode}),
	remove(path) {
		fs.rmSync(path, {recursive: true, force: true});
	},
	removeAsync: async path => fs.promises.rm(path, {recursive: true, force: true}),
	removeFile: async path => fs.promises.unlink(path),
	removeEmptyDirectory: async path => fs.promises.rmdir(path),
	async sync(path) {
		const descriptor = fs.openSync(path, 'r');
		try {
			await promisify(fs.fsync)(descriptor);
		} finally {
			fs.closeSync(descriptor);
		}
	},
};

function handleOf(descriptor: number): Handle {
	return {
		read: (target, position) => fs.readSync(descriptor, target, 0, target.length, position),
		write: (data, position) => fs.writeSync(descriptor, data, 0, data.length, position),
		close() {
			fs.closeSync(descriptor);
		},
	};
}

/** Throws the error again, unless it only says that nothing is there. */
function requireAbsence(error: unknown): void {
	if (codeOf(error) !== 'ENOENT' && codeOf(error) !== 'ENOTDIR') {
		throw error;
	}
}

function kindOf(entry: fs.Dirent | fs.BigIntStats): Kind {
	if (entry.isFile()) {
		return 'file';
	}

	if (entry.isDirectory()) {
		return 'directory';
	}

	return entry.isSymbolicLink() ? 'link' : 'other';
}

const entryOf = (entry: fs.Dirent): DirectoryEntry => ({name: entry.name, kind: kindOf(entry)});

function statsOf(stats: fs.BigIntStats): Stats {
	return {
		kind: kindOf(stats),
		size: Number(stats.size),
		modifiedAt: Number(stats.mtimeMs),
		modifiedNs: stats.mtimeNs,
		// Stored verdicts are keyed by a hash of this text, so changing it would make users verify everything again.
		version: `${stats.size}\0${stats.mtimeNs}\0${stats.ino}`,
		identity: `${stats.dev}:${stats.ino}`,
		disk: {
			device: stats.dev,
			inode: stats.ino,
			allocatedBytes: Number(stats.blocks) * bytesPerBlock,
			mode: Number(stats.mode) & 0o7777,
			owner: Number(stats.uid),
			group: Number(stats.gid),
			hardLinks: Number(stats.nlink),
			changedNs: stats.ctimeNs,
			createdNs: stats.birthtimeNs,
		},
	};
}
