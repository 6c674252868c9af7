import {Buffer} from 'node:buffer';
import {UserError} from '../../../core/errors.js';
import {limits} from '../../../core/limits.js';
import {getOrInsert} from '../../../core/collections.js';
import {op} from './opcodes.js';
import {type Dict, Float, Global, Instance, PackedNumbers, Persistent, Tuple, type Value} from './values.js';

export type PickleOptions = {
	/** Gives the persistent id to write for a value, such as a torch storage. */
	idOf?: (value: Persistent) => Value;
	/** Called once for each object. What it returns is written in its place. */
	replace?: (value: Instance) => Value | undefined;
};

/**
Pickles a value. An object that occurs twice in it is still one object when it is loaded.
It writes protocol 2, which `torch.load(weights_only=True)` accepts, unless a value needs protocol 4.
*/
export function writePickle(value: Value, options: PickleOptions = {}): Buffer {
	const writer = new Writer(options);
	writer.write(value, 0);
	return writer.finish();
}

const batchSize = 1000;

class Writer {
	private data = Buffer.allocUnsafe(1024);
	private length = 2;
	private protocol = 2;
	private memoSize = 0;
	private readonly memo = new Map<Value, number>();
	private readonly globals = new Map<string, Global>();
	private readonly replacements = new Map<Instance, Value>();
	private readonly options: PickleOptions;

	constructor(options: PickleOptions) {
		this.options = options;
	}

	finish(): Buffer {
		this.emit(op.STOP);
		this.data.set([op.PROTO, this.protocol]);
		return Buffer.from(this.data.subarray(0, this.length));
	}

	write(original: Value, depth: number): void {
		if (depth > limits.nesting) {
			const message = `A pickled value is nested more than ${limits.nesting} deep, and cannot be written.`;
			throw new UserError('over-limit', message, {limit: limits.nesting});
		}

		const value = this.canonical(original);
		const index = this.memo.get(value);
		if (index !== undefined) {
			this.emitIndex(op.BINGET, op.LONG_BINGET, index);
		} else if (value === null) {
			this.emit(op.NONE);
		} else if (typeof value === 'object') {
			this.writeObject(value, depth + 1);
		} else if (typeof value === 'string') {
			this.emitSized(op.BINUNICODE, encodeText(value));
			this.remember(value);
		} else if (typeof value === 'boolean') {
			this.emit(value ? op.NEWTRUE : op.NEWFALSE);
		} else {
			this.writeInteger(value);
		}
	}

	/** The one object that stands for `value` in the memo: the first equal Global, or an instance's replacement. */
	private canonical(value: Value): Value {
		if (value instanceof Global) {
			return getOrInsert(this.globals, `${value.module}\n${value.name}`, () => value);
		}

		const {replace} = this.options;
		if (value instanceof Instance && replace) {
			return getOrInsert(this.replacements, value, () => replace(value) ?? value);
		}

		return value;
	}

	private writeObject(value: Extract<Value, object>, depth: number): void {
		if (value instanceof Float) {
			const bytes = Buffer.alloc(8);
			bytes.writeDoubleBE(value.value);
			this.emit(op.BINFLOAT, bytes);
		} else if (value instanceof Tuple) {
			this.writeTuple(value.items, depth);
			this.remember(value);
		} else if (value instanceof Global) {
			this.writeGlobal(value, depth);
		} else if (value instanceof Instance) {
			this.writeInstance(value, value, depth);
		} else if (value instanceof Persistent) {
			this.write(this.options.idOf ? this.options.idOf(value) : value.id, depth);
			this.emit(op.BINPERSID);
		} else if (value instanceof Uint8Array) {
			// Protocol 2 has no instruction for bytes, so Python pickles a call that encodes them from text.
			const text = Buffer.from(value).toString('latin1');
			this.writeInstance(new Instance(new Global('_codecs', 'encode'), [text, 'latin1']), value, depth);
		} else if (value instanceof PackedNumbers) {
			this.emit(value.instructions[0]!, value.instructions.subarray(1));
		} else {
			this.emit(Array.isArray(value) ? op.EMPTY_LIST : op.EMPTY_DICT);
			this.remember(value);
			this.writeContents(value, depth);
		}
	}

	private writeInteger(value: number | bigint): void {
		if (value >= 0 && value < 256) {
			this.emit(op.BININT1, Uint8Array.of(Number(value)));
		} else if (value >= -(2 ** 31) && value < 2 ** 31) {
			this.emit(op.BININT, littleEndian(Number(value)));
		} else {
			// One more byte than the magnitude needs leaves room for the sign.
			const length = Math.ceil(BigInt(value).toString(16).length / 2) + 1;
			const twosComplement = BigInt.asUintN(length * 8, BigInt(value));
			const bytes = Buffer.from(twosComplement.toString(16).padStart(length * 2, '0'), 'hex').toReversed();
			if (length < 256) {
				this.emit(op.LONG1, Uint8Array.of(length, ...bytes));
			} else {
				this.emitSized(op.LONG4, bytes);
			}
		}
	}

	private writeTuple(items: Value[], depth: number): void {
		const code = [op.EMPTY_TUPLE, op.TUPLE1, op.TUPLE2, op.TUPLE3][items.length];
		if (code === undefined) {
			this.emit(op.MARK);
		}

		for (const item of items) {
			this.write(item, depth);
		}

		this.emit(code ?? op.TUPLE);
	}

	private writeGlobal(value: Global, depth: number): void {
		// Protocol 2 cannot name a class within a class.
		if (/[.\n]/.test(value.name) || value.module.includes('\n')) {
			this.protocol = 4;
			this.write(value.module, depth);
			this.write(value.name, depth);
			this.emit(op.STACK_GLOBAL);
		} else {
			this.emit(op.GLOBAL, Buffer.from(`${value.module}\n${value.name}\n`));
		}

		this.remember(value);
	}

	/** `identity` is the value under which the instance goes into the memo. */
	private writeInstance(instance: Instance, identity: Value, depth: number): void {
		this.write(instance.callee, depth);
		this.writeTuple(instance.arguments, depth);
		if (instance.keywords === undefined) {
			this.emit(instance.isNew ? op.NEWOBJ : op.REDUCE);
		} else {
			this.protocol = 4;
			this.write(instance.keywords, depth);
			this.emit(op.NEWOBJ_EX);
		}

		this.remember(identity);
		this.writeContents(instance.items ?? [], depth);
		this.writeContents(instance.entries ?? [], depth);
		if (instance.state !== undefined) {
			this.write(instance.state, depth);
			this.emit(op.BUILD);
		}
	}

	private writeContents(contents: Value[] | Dict, depth: number): void {
		const isList = Array.isArray(contents);
		const values = isList ? contents : [...contents].flat();
		for (let from = 0; from < values.length; from += batchSize) {
			this.emit(op.MARK);
			for (const value of values.slice(from, from + batchSize)) {
				this.write(value, depth);
			}

			this.emit(isList ? op.APPENDS : op.SETITEMS);
		}
	}

	private remember(value: Value): void {
		this.memo.set(value, this.memoSize);
		this.emitIndex(op.BINPUT, op.LONG_BINPUT, this.memoSize++);
	}

	private emitIndex(short: number, long: number, index: number): void {
		this.emit(index < 256 ? short : long, index < 256 ? Uint8Array.of(index) : littleEndian(index));
	}

	private emitSized(code: number, bytes: Uint8Array): void {
		this.emit(code, Buffer.concat([littleEndian(bytes.length), bytes]));
	}

	private emit(code: number, operand?: Uint8Array): void {
		const end = this.length + 1 + (operand?.length ?? 0);
		if (end > this.data.length) {
			this.data = Buffer.concat([this.data], end * 2);
		}

		this.data[this.length] = code;
		if (operand) {
			this.data.set(operand, this.length + 1);
		}

		this.length = end;
	}
}

const littleEndian = (value: number): Uint8Array => Uint8Array.of(value, value >> 8, value >> 16, value >> 24);

// Python encodes a lone surrogate like any other three-byte character, where Node would write U+FFFD.
function encodeText(text: string): Buffer {
	return Buffer.concat(text.split(/(\p{Surrogate})/u).map((part, index) => {
		const unit = part.codePointAt(0) ?? 0;
		const isSurrogate = index % 2 === 1;
		return isSurrogate ? Uint8Array.of(0xED, 0x80 | ((unit >> 6) & 0x3F), 0x80 | (unit & 0x3F)) : Buffer.from(part);
	}));
}
