// Python values as inert data. An int is a number or a bigint, a list an array, a dict a Map and bytes a Uint8Array.
export type Value = null | boolean | number | bigint | string | Uint8Array | Value[] | Dict | Float | Tuple | Global | Instance | Persistent;

// eslint-disable-next-line @typescript-eslint/consistent-type-definitions, @typescript-eslint/no-empty-object-type -- A type alias cannot refer to itself through Map.
export interface Dict extends Map<Value, Value> {}

/** Kept apart from int, since Python tells 0.0 from 0. */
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

/** The name of a class or function. It is never looked up. */
export class Global {
	readonly module: string;
	readonly name: string;

	constructor(module: string, name: string) {
		this.module = module;
		this.name = name;
	}
}

/** A call or an instantiation that the pickle asks for, and all that it does to the result. Nothing is called. */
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

/** A reference to something outside the pickle. */
export class Persistent {
	readonly id: Value;

	constructor(id: Value) {
		this.id = id;
	}
}

export const tuple = (...items: Value[]): Tuple => new Tuple(items);

export const dict = (members: Record<string, Value>): Dict => new Map(Object.entries(members));

/** The name of an instance's class, or of the function that made it, without its module. Modules move between releases. */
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

	// Python 2 passed an OrderedDict its pairs.
	return new Map((asList(value.arguments[0]) ?? []).map(pair => [asList(pair)?.[0] ?? null, asList(pair)?.[1] ?? null]));
}

/** A list, a tuple or a torch.Size. */
export function asList(value: Value | undefined): Value[] | undefined {
	const inner = classOf(value) === 'Size' ? (value as Instance).arguments[0] : value;
	if (inner instanceof Tuple) {
		return inner.items;
	}

	return Array.isArray(inner) ? inner : undefined;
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

/** The dict that holds an object's attributes: its state, or the half of a `(dict, slots)` pair that has `name`. */
export function attributesWith(state: Value | undefined, name: string): Dict | undefined {
	if (state instanceof Map) {
		return state.has(name) ? state : undefined;
	}

	return state instanceof Tuple ? state.items.find((part): part is Dict => part instanceof Map && part.has(name)) : undefined;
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

/** A copy of an object's state with those of `changes` that it already has. */
export function changedState(state: Value, changes: Record<string, Value>): Value {
	const change = (part: Value): Value => part instanceof Map
		? new Map([...part].map(([key, value]) => [key, typeof key === 'string' && Object.hasOwn(changes, key) ? changes[key]! : value]))
		: part;
	return state instanceof Tuple ? new Tuple(state.items.map(part => change(part))) : change(state);
}

export function copyInstance(original: Instance, changes: Partial<Instance>): Instance {
	return Object.assign(new Instance(original.callee, original.arguments), original, changes);
}

/** A copy of an object with those of `changes` that it already has as attributes. */
export const withAttributes = (original: Instance, changes: Record<string, Value>): Instance => copyInstance(original, {state: changedState(original.state ?? null, changes)});
