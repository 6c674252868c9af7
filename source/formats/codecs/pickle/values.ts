// Python values as inert data. An int is a number or a bigint, a list an array, a dict a Map and bytes a Uint8Array.
type Scalar = null | boolean | number | bigint | string | Uint8Array | Float;
export type Value = Scalar | Value[] | Dict | Tuple | Global | Instance | Persistent | PackedNumbers;

// This is an interface because a type alias cannot refer to itself through Map.
// eslint-disable-next-line @typescript-eslint/consistent-type-definitions, @typescript-eslint/no-empty-object-type
export interface Dict extends Map<Value, Value> {}

/** A Python float. It has a class of its own so that 0.0 is not written back as the int 0. */
export class Float {
	readonly value: number;

	constructor(value: number) {
		this.value = value;
	}
}

export class Tuple {
	readonly items: Value[];

	constructor(items: Value[]) {
		this.items = items;
	}
}

/**
Consecutive numbers of a long list, left in their pickled form as one item of the array. `asList` unpacks them.
A sampler's state can list millions of indices that nothing here reads, and which would fill the memory once unpacked.
*/
export class PackedNumbers {
	/** The pickle instructions that push the numbers. */
	readonly instructions: Uint8Array;
	readonly unpack: () => Value[];

	constructor(instructions: Uint8Array, unpack: () => Value[]) {
		this.instructions = instructions;
		this.unpack = unpack;
	}
}

/** The name of a class or function. It is never looked up. */
export class Global {
	readonly module: string;
	readonly name: string;

	constructor(module: string, name: string) {
		this.module = module;
		this.name = name;
	}
}

/** A record of a call that the pickle asks for, and of what it then adds to the result. The call is never made. */
export class Instance {
	callee: Value;
	arguments: Value[];
	/** Made by `cls.__new__`, not by a call. */
	isNew: boolean;
	keywords?: Value;
	entries?: Dict;
	items?: Value[];
	state?: Value;

	constructor(callee: Value, parameters: Value[], isNew = false) {
		this.callee = callee;
		this.arguments = parameters;
		this.isNew = isNew;
	}
}

/** A persistent id: a reference to something outside the pickle, such as a torch storage. */
export class Persistent {
	readonly id: Value;

	constructor(id: Value) {
		this.id = id;
	}
}

export const tuple = (...items: Value[]): Tuple => new Tuple(items);

export const dict = (members: Record<string, Value>): Dict => new Map(Object.entries(members));

/** The name of the class or function that makes a value. The module is ignored, since it changes between releases. */
export function classOf(value: Value | undefined): string | undefined {
	return value instanceof Instance && value.callee instanceof Global ? value.callee.name : undefined;
}

/** A dict, or a subclass such as OrderedDict. */
export function asDict(value: Value | undefined): Dict | undefined {
	if (!(value instanceof Instance)) {
		return value instanceof Map ? value : undefined;
	}

	if (value.entries !== undefined || classOf(value) !== 'OrderedDict') {
		return value.entries;
	}

	// Python 2 pickled an OrderedDict as a call with a list of pairs.
	return dictFromPairs(value.arguments[0]);
}

/** What Python's `dict(pairs)` gives. */
export function dictFromPairs(pairs: Value | undefined): Dict {
	return new Map((asList(pairs) ?? []).map(pair => [asList(pair)?.[0] ?? null, asList(pair)?.[1] ?? null]));
}

/** A list, a tuple or a torch.Size. */
export function asList(value: Value | undefined): Value[] | undefined {
	const inner = classOf(value) === 'Size' ? (value as Instance).arguments[0] : value;
	if (inner instanceof Tuple) {
		return inner.items;
	}

	if (!Array.isArray(inner)) {
		return undefined;
	}

	const isPacked = inner.some(item => item instanceof PackedNumbers);
	return isPacked ? inner.flatMap(item => item instanceof PackedNumbers ? item.unpack() : [item]) : inner;
}

export function asNumber(value: Value | undefined): number | undefined {
	if (value instanceof Float) {
		return value.value;
	}

	return typeof value === 'number' ? value : undefined;
}

export function asIntegers(value: Value | undefined): number[] | undefined {
	const items = asList(value);
	return items?.every(item => typeof item === 'number') ? items : undefined;
}

/** The dict in an object's state that has the attribute `name`. The state is a dict, or a `(dict, slots)` pair. */
export function attributesWith(state: Value | undefined, name: string): Dict | undefined {
	if (state instanceof Tuple) {
		return state.items.find((part): part is Dict => part instanceof Map && part.has(name));
	}

	return state instanceof Map && state.has(name) ? state : undefined;
}

export function attribute(value: Value | undefined, name: string): Value | undefined {
	return value instanceof Instance ? attributesWith(value.state, name)?.get(name) : undefined;
}

/** Follows keys through nested dicts. */
export function lookUp(value: Value | undefined, ...keys: Value[]): Value | undefined {
	let found = value;
	for (const key of keys) {
		found = asDict(found)?.get(key);
	}

	return found;
}

/** A copy of an object's state with new values for some attributes. One that the state does not have is not added. */
export function changedState(state: Value, changes: Record<string, Value>): Value {
	const change = (part: Value): Value => {
		if (!(part instanceof Map)) {
			return part;
		}

		const applicable = Object.entries(changes).filter(([name]) => part.has(name));
		return new Map([...part, ...applicable]);
	};

	return state instanceof Tuple ? new Tuple(state.items.map(part => change(part))) : change(state);
}

export function copyInstance(original: Instance, changes: Partial<Instance>): Instance {
	return Object.assign(new Instance(original.callee, original.arguments), original, changes);
}

/** A copy of an object with new values for some attributes. One that the object does not have is not added. */
export function withAttributes(original: Instance, changes: Record<string, Value>): Instance {
	return copyInstance(original, {state: changedState(original.state ?? null, changes)});
}
