import type {Buffer} from 'node:buffer';
import {codeOf} from '../../../core/errors.js';
import {limits, requireWithin} from '../../../core/limits.js';
import type {ByteSource} from '../../../storage/byte-source.js';
import {builtin, globalOf, literalOf} from './literals.js';
import {op} from './opcodes.js';
import {packNumbers} from './packed-numbers.js';
import {PickleScanner, fetchedEntries} from './scanner.js';
import {Global, Instance, Persistent, Tuple, type Value, classOf} from './values.js';

export type ReadOptions = {
	/** Where the pickle begins in the data. */
	position?: number;
	/** Gives the value that a persistent id stands for. */
	resolve?: (id: Value) => Value;
	/** To save memory: for a class name, a function that replaces each finished instance with something smaller. */
	folds?: Map<string, (instance: Instance) => Value>;
	/** Likewise: it is offered each item of each dict, and one that it takes is left out of the dict. */
	takesItem?: (key: Value, value: Value) => boolean;
};

type Unpickled = {value: Value; end: number};

/** Reads one pickle into inert values. Nothing that it names is imported or called. A source is never held whole. */
export function readPickle(input: Buffer | ByteSource, path: string, options: ReadOptions = {}): Unpickled {
	const scanner = new PickleScanner(input, path, options.position ?? 0);
	// The memo would keep every folded instance alive, so a first pass finds the entries that are needed.
	const neededMemoEntries = options.folds && fetchedEntries(new PickleScanner(input, path, scanner.position));
	const machine = new Machine(scanner, options, neededMemoEntries);
	try {
		for (let code = scanner.next(); code !== op.STOP; code = scanner.next()) {
			machine.run(code);
		}
	} catch (error) {
		if (error instanceof RangeError || codeOf(error) === 'ERR_STRING_TOO_LONG') {
			scanner.fail('a dict or a string is larger than Node can hold');
		}

		throw error;
	}

	return {value: machine.pop(), end: scanner.position};
}

// These instructions push an existing object, which must not count against the limit a second time.
const pushesExisting = new Uint8Array(256);
for (const code of [op.BINGET, op.LONG_BINGET, op.GET, op.DUP, op.BUILD]) {
	pushesExisting[code] = 1;
}

/** What folding an instance takes off the counts: an upper bound on the parts that it was made of. */
const freedByFold = {objects: 16, values: 64};

/** The stack machine that Python's unpickler is, except that it records calls in place of making them. */
class Machine {
	private readonly stack: Value[] = [];
	private readonly marks: number[] = [];
	private readonly memo = new Map<number, Value>();
	/** The memo index of each instance that has yet to be folded. */
	private readonly foldable = new Map<Instance, number>();
	private readonly scanner: PickleScanner;
	private readonly options: ReadOptions;
	/** Undefined if every memo entry is kept. */
	private readonly neededMemoEntries: Set<number> | undefined;
	private memoSize = 0;
	private values = 0;
	private objects = 0;

	constructor(scanner: PickleScanner, options: ReadOptions, neededMemoEntries: Set<number> | undefined) {
		this.scanner = scanner;
		this.options = options;
		this.neededMemoEntries = neededMemoEntries;
	}

	run(code: number): void {
		const made = this.make(code);
		if (made !== undefined) {
			this.stack.push(made);
			this.objects += Number(typeof made === 'object' && made !== null && !pushesExisting[code]);
			this.values++;
		}

		requireWithin(this.scanner.path, 'pickled objects', this.objects + this.marks.length, limits.pickleObjects);
		requireWithin(this.scanner.path, 'pickled values', this.values, limits.pickleValues);
	}

	pop(): Value {
		this.top();
		return this.stack.pop()!;
	}

	/** Runs one instruction, and returns the value that it pushes, if any. */
	// eslint-disable-next-line complexity -- One case for each opcode.
	private make(code: number): Value | void {
		const {scanner} = this;
		switch (code) {
			case op.PROTO: {
				return scanner.unsigned() > 5 ? scanner.fail(`protocol ${scanner.unsigned()} is unknown`) : undefined;
			}

			case op.FRAME:
			case op.READONLY_BUFFER: {
				return;
			}

			case op.MARK: {
				const isAboveList = Array.isArray(this.stack.at(-1));
				this.marks.push(this.stack.length);
				return isAboveList ? packNumbers(scanner) : undefined;
			}

			case op.POP:
			case op.POP_MARK: {
				this.take(code === op.POP && this.marks.at(-1) !== this.stack.length ? 1 : undefined);
				return;
			}

			case op.DUP: {
				return this.top();
			}

			case op.MEMOIZE:
			case op.BINPUT:
			case op.LONG_BINPUT:
			case op.PUT: {
				this.remember(code === op.MEMOIZE ? this.memoSize : this.memoIndex(code === op.PUT));
				return;
			}

			case op.BINGET:
			case op.LONG_BINGET:
			case op.GET: {
				const value = this.memo.get(this.memoIndex(code === op.GET));
				return value === undefined ? scanner.fail('it refers to a value that it never made') : value;
			}

			case op.EMPTY_TUPLE: {
				return new Tuple([]);
			}

			case op.TUPLE1:
			case op.TUPLE2:
			case op.TUPLE3:
			case op.TUPLE: {
				return new Tuple(this.take(code === op.TUPLE ? undefined : code - op.TUPLE1 + 1));
			}

			case op.EMPTY_LIST:
			case op.LIST: {
				return code === op.LIST ? this.take() : [];
			}

			case op.EMPTY_DICT:
			case op.DICT: {
				const pairs = code === op.DICT ? this.take() : [];
				this.objects++;
				this.stack.push(new Map());
				this.setItems(pairs);
				return;
			}

			case op.EMPTY_SET:
			case op.FROZENSET: {
				return code === op.FROZENSET ? builtin('frozenset', this.take()) : builtin('set', []);
			}

			case op.APPEND:
			case op.APPENDS:
			case op.ADDITEMS: {
				this.append(this.take(code === op.APPEND ? 1 : undefined), code === op.ADDITEMS);
				return;
			}

			case op.SETITEM:
			case op.SETITEMS: {
				this.setItems(this.take(code === op.SETITEM ? 2 : undefined));
				return;
			}

			case op.STACK_GLOBAL: {
				const [module, name] = this.take(2);
				const isText = typeof module === 'string' && typeof name === 'string';
				return isText ? new Global(module, name) : scanner.fail('a name is not text');
			}

			case op.REDUCE:
			case op.NEWOBJ:
			case op.NEWOBJ_EX: {
				return this.instantiate(code);
			}

			case op.INST:
			case op.OBJ: {
				const parameters = this.take();
				const type = code === op.INST ? globalOf(scanner) : parameters.shift();
				return new Instance(type ?? scanner.fail('a class is missing'), parameters);
			}

			case op.BUILD: {
				return this.build();
			}

			case op.PERSID:
			case op.BINPERSID: {
				const id = code === op.PERSID ? scanner.line() : this.pop();
				return this.options.resolve ? this.options.resolve(id) : new Persistent(id);
			}

			default: {
				const value = literalOf(code, scanner);
				if (value === undefined) {
					scanner.fail('it needs buffers or an extension registry that lie outside it');
				}

				return value;
			}
		}
	}

	private top(): Value {
		const isAboveMark = this.stack.length > (this.marks.at(-1) ?? 0);
		return isAboveMark ? this.stack.at(-1)! : this.scanner.fail('a value is missing');
	}

	/** Pops the last `count` values, or else all values since the last mark, and that mark. */
	private take(count?: number): Value[] {
		const from = count === undefined ? this.marks.pop() : this.stack.length - count;
		if (from === undefined || from < (this.marks.at(-1) ?? 0)) {
			this.scanner.fail('a value is missing');
		}

		return this.stack.splice(from);
	}

	private memoIndex(isText: boolean): number {
		return isText ? Number(this.scanner.line()) : this.scanner.unsigned();
	}

	private remember(index: number): void {
		const value = this.top();
		this.memoSize = Math.max(this.memoSize, index + 1);
		if (this.neededMemoEntries?.has(index) ?? true) {
			this.memo.set(index, value);
			if (this.options.folds?.has(classOf(value) ?? '')) {
				this.foldable.set(value as Instance, index);
			}
		}
	}

	private append(items: Value[], isSet: boolean): void {
		let list: Value | undefined = this.top();
		if (list instanceof Instance) {
			list.items ??= isSet ? undefined : [];
			list = isSet ? list.arguments[0] : list.items;
		}

		if (!Array.isArray(list)) {
			this.scanner.fail('it appends to something that is no list');
		}

		for (const item of items) {
			list.push(item);
		}
	}

	private setItems(pairs: Value[]): void {
		let target = this.top();
		if (target instanceof Instance) {
			target.entries ??= new Map();
			target = target.entries;
		}

		if (!(target instanceof Map) || pairs.length % 2 !== 0) {
			this.scanner.fail('it sets items of something that is no dict');
		}

		for (let index = 0; index < pairs.length; index += 2) {
			const [key, value] = [pairs[index]!, pairs[index + 1]!];
			if (this.options.takesItem?.(key, value)) {
				this.countAsFreed(2);
			} else {
				target.set(key, value);
			}
		}
	}

	private instantiate(code: number): Instance {
		const keywords = code === op.NEWOBJ_EX ? this.pop() : undefined;
		const parameters = this.pop();
		if (!(parameters instanceof Tuple)) {
			this.scanner.fail('arguments are not a tuple');
		}

		const instance = new Instance(this.pop(), parameters.items, code !== op.REDUCE);
		instance.keywords = keywords;
		return instance;
	}

	private build(): Value {
		const state = this.pop();
		const instance = this.pop();
		if (!(instance instanceof Instance) || instance.state !== undefined) {
			this.scanner.fail('it gives a state to something that cannot take one');
		}

		instance.state = state;
		const fold = this.options.folds?.get(classOf(instance) ?? '');
		if (!fold) {
			return instance;
		}

		const folded = fold(instance);
		this.countAsFreed(1);
		const index = this.foldable.get(instance);
		if (index !== undefined) {
			this.memo.set(index, folded);
			this.foldable.delete(instance);
		}

		return folded;
	}

	private countAsFreed(instances: number): void {
		this.objects = Math.max(0, this.objects - (instances * freedByFold.objects));
		this.values = Math.max(0, this.values - (instances * freedByFold.values));
	}
}
