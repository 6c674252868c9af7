// The format from before torch 1.6: five pickles, and then each storage after its element count. It has no checksums.
import {DamageError, corrupt, incomplete} from '../../../core/errors.js';
import {limits, requireWithin} from '../../../core/limits.js';
import type {ByteSource} from '../../../storage/byte-source.js';
import {grouped} from '../../../core/text.js';
import {readPickle} from '../pickle/read.js';
import {type Value, asList, lookUp} from '../pickle/values.js';
import {type Archive, unsupportedArchive} from './archive.js';
import {type Storage, storageResolver} from './storage.js';

const countBytes = 8;

export function readLegacy(source: ByteSource): Archive {
	const {path, size} = source;
	const {values, storages, end: picklesEnd} = readPickles(source);
	// The first two pickles are a magic number and the version of the format.
	const [systemInfo, root, storageKeys] = values.slice(2);
	if (lookUp(systemInfo, 'little_endian') === false) {
		throw unsupportedArchive(path, 'from a big-endian machine');
	}

	const keys = (asList(storageKeys) ?? []) as string[];
	if (keys.length !== storages.size || new Set(keys).size !== keys.length || keys.some(key => !storages.has(key))) {
		throw corrupt(path, 'lists other storages than its pickle names.');
	}

	let end = picklesEnd;
	for (const key of keys) {
		end = locateStorage(source, storages.get(key)!, end);
	}

	if (end !== size) {
		throw corrupt(path, `is ${grouped(size)} bytes, but its storages end at ${grouped(end)}.`);
	}

	return {root: root!, storages: [...storages.values()], hasChecksums: false};
}

/** Records where the storage at `position` lies, and returns where it ends. */
function locateStorage(source: ByteSource, storage: Storage, position: number): number {
	const {path, size} = source;
	if (storage.expectedLength === undefined) {
		throw unsupportedArchive(path, `a legacy torch file with a ${storage.type.name}`);
	}

	storage.offset = position + countBytes;
	storage.length = storage.expectedLength;
	const end = storage.offset + storage.length;
	if (end > size) {
		const statement = `is ${grouped(size)} bytes, but its storages need at least ${grouped(end)}.`;
		throw incomplete(path, `${statement} The save was cut short.`);
	}

	if (Number(source.read(position, countBytes).readBigUInt64LE()) !== storage.count) {
		throw corrupt(path, 'has a storage whose length is not the one in its pickle.');
	}

	return end;
}

// Nothing records how long the pickles are, so this tries ever longer parts of the file until all five fit.
function readPickles(source: ByteSource): {values: Value[]; storages: Map<string, Storage>; end: number} {
	for (let length = 2 ** 18; ; length *= 4) {
		requireWithin(source.path, 'bytes of pickle', length, limits.pickleBytes);
		const data = source.read(0, Math.min(length, source.size));
		const storages = new Map<string, Storage>();
		const resolve = storageResolver(source.path, storages);
		const values: Value[] = [];
		let end = 0;
		try {
			while (values.length < 5) {
				const pickle = readPickle(data, source.path, {position: end, resolve});
				values.push(pickle.value);
				end = pickle.end;
			}

			return {values, storages, end};
		} catch (error) {
			const ranOutOfData = error instanceof DamageError && error.problem.status === 'incomplete';
			if (!ranOutOfData || length >= source.size) {
				throw error;
			}
		}
	}
}
