// Seeded mutations of our own fixtures. Where a wrong checksum or length would end the reading at once, it is
// corrected, so that the mutation reaches the parser.
import {Buffer} from 'node:buffer';
import {crc32} from 'node:zlib';
import {repack, zipEntries} from './zip.js';
import {readPickle} from '#source/formats/codecs/pickle/read.js';
import {
	Float, Global, Instance, Persistent, Tuple,
} from '#source/formats/codecs/pickle/values.js';
import {writePickle} from '#source/formats/codecs/pickle/write.js';

/** `below(n)` and `pick(items)`, the same for the same seed. */
export function createRandom(seed) {
	let count = 0;
	const below = limit => {
		const word = crc32(`${seed} ${count++}`);
		return (Math.imul(word ^ (word >>> 15), 0x2C_1B_3C_6D) >>> 4) % limit;
	};

	return {below, pick: items => items[below(items.length)]};
}

const numbers = [0, 1, 2, 3, -1, 7, 255, 65_535, 65_537, (2 ** 31) - 1, 2 ** 32, 2 ** 44, Number.MAX_SAFE_INTEGER];
const oddPaths = ['', '.', '..', '../x', '/', 'a/b'];
const meaningfulKeys = ['__proto__', 'constructor', '__metadata__', 'step', 'state', 'model'];
const texts = [...oddPaths, ...meaningfulKeys, '\0', '\u001B[2J', 'x'.repeat(300)];

export function mutateBytes(original, {below, pick}, {keepsLength = false} = {}) {
	let data = Buffer.from(original);
	for (let round = below(3); round >= 0 && data.length > 0; round--) {
		// A container's records are at its two ends.
		const near = below(Math.min(data.length, 400));
		const at = pick([below(data.length), below(data.length), near, data.length - 1 - near]);
		const from = below(data.length);
		const piece = Buffer.from(data.subarray(from, from + 1 + below(24)));
		const number = Buffer.alloc(8);
		number.writeBigInt64LE(BigInt(pick(numbers)));
		const [removed, inserted] = pick([
			[1, Buffer.of(data[at] ^ (1 << below(8)))],
			[1, Buffer.of(below(256))],
			[1, Buffer.of(data[at] + pick([1, -1]))],
			...[2, 4, 8].map(width => [width, number.subarray(0, width)]),
			[piece.length, piece],
			...(keepsLength ? [] : [[0, piece], [piece.length, Buffer.alloc(0)]]),
		]);
		const parts = [data.subarray(0, at), inserted, data.subarray(at + removed)];
		data = Buffer.concat(parts, keepsLength ? original.length : undefined);
	}

	return data;
}

const internalKeys = new Set(['arguments', 'isNew', 'entries', 'items']);

// Every place in a graph that holds a value, as [container, key].
function slotsOf(root) {
	const slots = [];
	const containers = new Set([root]);
	for (const container of containers) {
		for (const [key, value] of container instanceof Map ? container : Object.entries(container)) {
			const isInternal = container instanceof Instance && internalKeys.has(key);
			if (value !== undefined && !isInternal && !(container instanceof Tuple)) {
				slots.push([container, key]);
			}

			const isLeaf = [Uint8Array, Float, Global].some(type => value instanceof type);
			if (typeof value === 'object' && value !== null && !isLeaf) {
				containers.add(value);
			}
		}
	}

	return slots;
}

const get = ([container, key]) => container instanceof Map ? container.get(key) : container[key];

function set([container, key], value) {
	if (container instanceof Map) {
		container.set(key, value);
	} else {
		Object.defineProperty(container, key, {value, enumerable: true, writable: true});
	}
}

function remove([container, key]) {
	if (Array.isArray(container)) {
		container.splice(Number(key), 1);
	} else if (container instanceof Map) {
		container.delete(key);
	} else if (Object.getPrototypeOf(container) === Object.prototype) {
		Reflect.deleteProperty(container, key);
	}
}

function mutateGraph(root, {below, pick}, oddValues, copy) {
	const holder = [root];
	const slots = slotsOf(holder);
	// The few values near the root decide the most.
	const slot = slots[below(pick([slots.length, Math.min(slots.length, 60), Math.min(slots.length, 200)]))];
	const [container] = slot;
	const value = get(slot);
	const choice = below(6);
	if (choice <= 1 && container !== holder) {
		remove(slot);
		if (choice === 1 && (container instanceof Map || Object.getPrototypeOf(container) === Object.prototype)) {
			set([container, pick(container instanceof Map ? [...texts, ...oddValues] : texts)], value);
		}
	} else if (choice === 2) {
		set(slot, copy(get(pick(slots))));
	} else {
		const staysNumber = typeof value === 'number' && choice > 3;
		set(slot, pick(staysNumber ? [...numbers, value + 1, value - 1] : [...oddValues, pick(numbers), pick(texts)]));
	}

	return holder[0];
}

function mutateJson(data, random) {
	const odd = [null, true, 0.5, [], {}, [[]], [null], {toString: 1, valueOf: 1}];
	return Buffer.from(JSON.stringify(mutateGraph(JSON.parse(data), random, odd, structuredClone)));
}

function mutatePickle(data, random) {
	const scalars = [null, true, new Float(0.5), new Float(Number.NaN), 2n ** 70n];
	const containers = [[], [null], new Map(), new Tuple([]), new Tuple([null]), new Uint8Array(1)];
	const objects = [new Persistent(null), new Global('os', 'system'), new Instance(new Global('torch', 'Size'), [])];
	const odd = [...scalars, ...containers, ...objects];
	const graph = mutateGraph(readPickle(data, 'fixture').value, random, odd, value => value);
	try {
		return writePickle(graph);
	} catch {
		// Python could not pickle it either: a tuple that holds itself.
		return mutateBytes(data, random);
	}
}

function mutateHeader(data, random) {
	const end = 8 + data.readUInt32LE(0);
	const header = mutateJson(data.subarray(8, end), random);
	const length = Buffer.alloc(8);
	length.writeUInt32LE(header.length);
	return Buffer.concat([length, header, data.subarray(end)]);
}

function mutatePickleInPlace(original, random) {
	const data = Buffer.from(original);
	const {start, end, crcAt} = random.pick(zipEntries(data).filter(({name}) => name.endsWith('data.pkl')));
	data.set(mutateBytes(data.subarray(start, end), random, {keepsLength: true}), start);
	data.writeUInt32LE(data.readUInt32LE(crcAt) && crc32(data.subarray(start, end)), crcAt);
	return data;
}

/** The reader that a file is for, and the ways to mutate it. */
export function mutationsFor(file, data) {
	if (file.endsWith('.json')) {
		return {reader: 'manifest', ways: [mutateBytes, mutateJson, mutateJson]};
	}

	if (file.endsWith('.safetensors')) {
		return {reader: 'safetensors', ways: [mutateBytes, mutateHeader, mutateHeader]};
	}

	if (file.endsWith('.metadata')) {
		return {reader: 'DCP metadata', ways: [mutateBytes, mutatePickle, mutatePickle]};
	}

	if (file.endsWith('.distcp')) {
		const mutateInPlace = (_, random) => mutateBytes(data, random, {keepsLength: true});
		return {reader: 'zip', ways: [mutateInPlace, mutatePickleInPlace]};
	}

	const restructure = (_, random) => repack(data, pickle => mutatePickle(pickle, random));
	return data.includes('data.pkl')
		? {reader: 'zip', ways: [mutateBytes, mutatePickleInPlace, restructure, restructure]}
		: {reader: 'other', ways: [mutateBytes]};
}
