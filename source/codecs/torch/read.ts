import type {Buffer} from 'node:buffer';
import {crc32} from 'node:zlib';
import {UserError, corrupt, incomplete} from '../../checkpoint/errors.js';
import {limits, requireWithin} from '../../checkpoint/limits.js';
import {grouped} from '../../text/format.js';
import type {ByteSource} from '../../storage/byte-source.js';
import {readPickle} from '../pickle/read.js';
import type {Value} from '../pickle/values.js';
import {
	headOf, isCutSignature, isLegacyTorch, isZip, refuseLfsPointer,
} from '../signatures.js';
import {type ZipEntry, readZip} from '../zip/read.js';
import {bigEndian, readLegacy} from './legacy.js';
import {type Storage, storageResolver} from './storage.js';

/** What torch.save wrote, without its tensors' bytes. */
export type Archive = {root: Value; storages: Storage[]; hasChecksums: boolean};

/** Reads a zip or a legacy file. The checksums of all but the storages are checked here. */
export function readArchive(source: ByteSource): Archive {
	if (isLegacyTorch(headOf(source))) {
		return readLegacy(source);
	}

	const {path} = source;
	const {entries, hasChecksums, read} = readContainer(source);
	const storages = new Map<string, Storage>();
	const root = readPickle(read('data.pkl'), path, {resolve: storageResolver(path, storages)}).value;
	for (const [key, storage] of storages) {
		const entry = entries.get(`data/${key}`);
		if (!entry) {
			throw corrupt(path, `lacks storage ${key}, which its pickle names.`);
		}

		if (entry.length !== (storage.expectedLength ?? entry.length)) {
			throw corrupt(path, `has ${grouped(entry.length)} bytes for storage ${key}, but its pickle says ${grouped(storage.expectedLength!)}.`);
		}

		storage.offset = entry.offset;
		storage.length = entry.length;
		storage.crc = hasChecksums ? entry.crc : undefined;
	}

	return {root, storages: [...storages.values()], hasChecksums};
}

export type Container = {
	/** By name within the archive's one directory. */
	entries: Map<string, ZipEntry>;
	hasChecksums: boolean;
	read: (name: string) => Buffer;
};

const smallEntryBytes = 256;

/** The zip around a pickle. Enough to check a file's length and CRCs without understanding what it holds. */
export function readContainer(source: ByteSource): Container {
	const {path} = source;
	requireZip(source);
	const listed = readZip(source);
	// The directory has the name that the file had when it was saved.
	const prefixLength = (listed[0]?.name.indexOf('/') ?? -1) + 1;
	const entries = new Map(listed.map(entry => [entry.name.slice(prefixLength), entry]));
	if (listed.some(entry => entry.isCompressed)) {
		throw new UserError('uncoded', `${path} is a compressed zip, which ckptop does not read. Load it with torch and save it again.`);
	}

	const hasChecksums = listed.some(entry => entry.crc !== 0);
	const read: Container['read'] = name => {
		const entry = entries.get(name);
		if (!entry) {
			throw corrupt(path, `is a zip without ${name}, so torch.save did not write it.`);
		}

		requireWithin(path, `bytes for ${name}`, entry.length, limits.pickleBytes);
		const data = source.read(entry.offset, entry.length);
		if (hasChecksums && crc32(data) !== entry.crc) {
			throw corrupt(path, `has a wrong CRC-32 for its ${name}: its bytes are not the ones that were saved.`);
		}

		return data;
	};

	for (const [name, entry] of entries) {
		const isNote = name !== 'data.pkl' && !name.startsWith('data/') && entry.length <= smallEntryBytes;
		if (isNote && read(name).includes('big') && name === 'byteorder') {
			throw bigEndian(path);
		}
	}

	return {entries, hasChecksums, read};
}

function requireZip(source: ByteSource): void {
	const head = headOf(source);
	refuseLfsPointer(source);
	if (!isZip(head)) {
		throw isCutSignature(head) ? incomplete(source.path, `is only ${source.size} bytes. The save was cut short.`) : corrupt(source.path, 'does not begin like a torch.save file.');
	}
}
