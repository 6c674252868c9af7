import {FileError} from '../../core/errors.js';
import type {BackEnd, Capabilities, Handle, Stats} from '../storage.js';
import {call, callAsync} from './bridge.js';
import type {BucketObject} from './messages.js';
import {ReadCache} from './read-cache.js';
import {smallObjectHandle, stagedHandle} from './write-handles.js';

const cache = new ReadCache();

export const bucketCapabilities: Capabilities = {
	hasAtomicRename: false,
	hasRandomWrites: false,
	hasLinks: false,
	hasFreeSpace: false,
	hasChangeEvents: false,
	hasDirectoryTimes: false,
	hasContentVersions: true,
	isRemote: true,
};

/** The back end for `s3://` URLs. A directory is a prefix that some key has, and there are no links. */
export const bucketStorage: BackEnd = {
	stat: url => statsOf(url, call('stat', url)),
	statAsync: async url => statsOf(url, await callAsync('stat', url)),
	list: url => call('list', url),
	listAsync: async url => callAsync('list', url),
	realPath: url => url,
	realPathAsync: async url => url,
	readFile: url => call('readObject', url),
	readFileAsync: async url => callAsync('readObject', url),
	open(url, mode) {
		if (mode === 'read') {
			return readHandle(url);
		}

		const upload = call('describeUpload', url);
		if (!upload && mode === 'update') {
			const message = `${url} is in a bucket, where nothing can be changed in place.`;
			throw new FileError('ENOTSUP', message, {path: url});
		}

		return upload ? stagedHandle(url, upload) : smallObjectHandle(url, mode === 'create-new');
	},
	makeDirectory: () => undefined,
	remove(url) {
		call('removeTree', url);
	},
	removeAsync: async url => callAsync('removeTree', url),
	removeFile: async url => callAsync('removeObject', url),
	removeEmptyDirectory: async url => callAsync('removeEmptyDirectory', url),
	sync: async url => callAsync('settleUpload', url),
	refresh(urls) {
		call('refresh', urls);
	},
	expectReads(reads, threads) {
		cache.expect(reads, threads);
	},
};

function readHandle(url: string): Handle {
	const object = call('lastSeen', url);
	if (!object) {
		throw new FileError('ENOENT', `Cannot open ${url}: it does not exist (ENOENT).`, {path: url});
	}

	return {
		read: (target, position) => cache.read(object, target, position),
		write() {
			throw new FileError('EBADF', `${url} is open for reading only.`);
		},
		close: () => undefined,
	};
}

function statsOf(url: string, found: BucketObject | 'directory' | undefined): Stats | undefined {
	if (found === 'directory') {
		return {kind: 'directory', size: 0, modifiedAt: 0, modifiedNs: 0n, version: '', identity: url};
	}

	return found && {
		kind: 'file',
		size: found.size,
		modifiedAt: found.modifiedAt,
		modifiedNs: BigInt(found.modifiedAt) * 1_000_000n,
		version: `${found.size} ${found.modifiedAt} ${found.etag}`,
		identity: url,
	};
}
