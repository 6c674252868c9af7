import type {Buffer} from 'node:buffer';
import {crc32} from 'node:zlib';
import {corrupt, incomplete} from '../../../core/errors.js';
import {limits, requireWithin} from '../../../core/limits.js';
import {grouped} from '../../../core/text.js';
import type {ByteSource} from '../../../storage/byte-source.js';
import {readPickle} from '../pickle/read.js';
import {headOf, isCutSignature, isLegacyTorch, isZip, refuseLfsPointer} from '../signatures.js';
import {type ZipEntry, readZip} from '../zip/read.js';
import {type Archive, unsupportedArchive} from './archive.js';
import {readLegacy} from './legacy.js';
import {type Storage, storageResolver} from './storage.js';

/** Reads a torch.save file, zip or legacy. This checks the pickle's CRC, and leaves the storages' to the engine. */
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

		const expected = storage.expectedLength ?? entry.length;
		if (entry.length !== expected) {
			const found = `${grouped(entry.length)} bytes for storage ${key}`;
			throw corrupt(path, `has ${found}, but its pickle says ${grouped(expected)}.`);
		}

		storage.offset = entry.offset;
		storage.length = entry.length;
		storage.crc = hasChecksums ? entry.crc : undefined;
	}

	return {root, storages: [...storages.values()], hasChecksums};
}

export type Container = {
	/** By name, without the one directory that torch puts all entries in. */
	entries: Map<string, ZipEntry>;
	hasChecksums: boolean;
	/** Reads an entry and checks its CRC. */
	read: (name: string) => Buffer;
};

const smallEntryBytes = 256;

/** Reads only the zip of a torch.save file. That is enough to check its length and CRCs, without unpickling it. */
export function readContainer(source: ByteSource): Container {
	const {path} = source;
	requireZip(source);
	const listed = readZip(source);
	// The directory is named after the file as it was saved, which may have been renamed since.
	const prefixLength = (listed[0]?.name.indexOf('/') ?? -1) + 1;
	const entries = new Map(listed.map(entry => [entry.name.slice(prefixLength), entry]));
	if (listed.some(entry => entry.isCompressed)) {
		throw unsupportedArchive(path, 'a compressed zip');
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

	// Torch adds a few small records, such as `version`. Reading one checks its CRC.
	for (const [name, entry] of entries) {
		const isSmallRecord = name !== 'data.pkl' && !name.startsWith('data/') && entry.length <= smallEntryBytes;
		const text = isSmallRecord ? read(name).toString() : '';
		if (name === 'byteorder' && text.includes('big')) {
			throw unsupportedArchive(path, 'from a big-endian machine');
		}
	}

	return {entries, hasChecksums, read};
}

function requireZip(source: ByteSource): void {
	const head = headOf(source);
	refuseLfsPointer(source);
	if (isZip(head)) {
		return;
	}

	throw isCutSignature(head)
		? incomplete(source.path, `is only ${source.size} bytes. The save was cut short.`)
		: corrupt(source.path, 'does not begin like a torch.save file.');
}
