import {
	DamageError, UserError, corrupt, incomplete,
} from '../../checkpoint/errors.js';
import {limits, requireWithin} from '../../checkpoint/limits.js';
import {grouped} from '../../text/format.js';
import type {ByteSource} from '../../storage/byte-source.js';
import {readPickle} from '../pickle/read.js';
import {type Value, asList, lookUp} from '../pickle/values.js';
import type {Archive} from './read.js';
import {type Storage, storageResolver} from './storage.js';

export const bigEndian = (path: string): UserError => new UserError('uncoded', `${path} was saved on a big-endian machine, which ckptop does not read. Load it with torch and save it again.`);

/** The format from before torch 1.6: five pickles, then each storage after its element count. It has no checksums. */
export function readLegacy(source: ByteSource): Archive {
	const {path, size} = source;
	const {values: [system, root, keys], storages, end} = readPickles(source);
	if (lookUp(system, 'little_endian') === false) {
		throw bigEndian(path);
	}

	const listed = asList(keys) ?? [];
	if (listed.length !== storages.size || new Set(listed).size !== storages.size) {
		throw corrupt(path, 'lists other storages than its pickle names.');
	}

	let at = end;
	for (const key of listed) {
		const storage = typeof key === 'string' ? storages.get(key) : undefined;
		if (storage?.expectedLength === undefined) {
			throw corrupt(path, storage ? `holds a ${storage.type.name}, which ckptop does not read.` : 'lists other storages than its pickle names.');
		}

		storage.offset = at + 8;
		storage.length = storage.expectedLength;
		if (storage.offset + storage.length > size) {
			throw incomplete(path, `is ${grouped(size)} bytes, but its storages need at least ${grouped(storage.offset + storage.length)}. The save was cut short.`);
		}

		if (Number(source.read(at, 8).readBigUInt64LE()) !== storage.count) {
			throw corrupt(path, 'has a storage whose length is not the one in its pickle.');
		}

		at = storage.offset + storage.length;
	}

	if (at !== size) {
		throw corrupt(path, `is ${grouped(size)} bytes, but its storages end at ${grouped(at)}.`);
	}

	return {root: root!, storages: [...storages.values()], hasChecksums: false};
}

// Nothing says how long the pickles are, so read more until they end.
function readPickles(source: ByteSource): {values: Value[]; storages: Map<string, Storage>; end: number} {
	for (let length = 2 ** 18; ; length *= 4) {
		requireWithin(source.path, 'bytes of pickle', length, limits.pickleBytes);
		const data = source.read(0, Math.min(length, source.size));
		const storages = new Map<string, Storage>();
		const values: Value[] = [];
		let end = 0;
		try {
			while (values.length < 5) {
				const pickle = readPickle(data, source.path, {position: end, resolve: storageResolver(source.path, storages)});
				values.push(pickle.value);
				end = pickle.end;
			}

			return {values: values.slice(2), storages, end};
		} catch (error) {
			if (!(error instanceof DamageError && error.problem.status === 'incomplete' && length < source.size)) {
				throw error;
			}
		}
	}
}
