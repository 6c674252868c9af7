import {Buffer, isUtf8} from 'node:buffer';
import {op} from './opcodes.js';
import type {Scanner} from './scanner.js';
import {
	Float, Global, Instance, type Value,
} from './values.js';

const mostIntegerBytes = 2 ** 16;

/** The value of an instruction that takes nothing from the stack, or undefined for any other. */
// eslint-disable-next-line complexity -- One case for each opcode.
export function literalOf(code: number, scanner: Scanner): Value | undefined {
	switch (code) {
		case op.NONE: {
			return null;
		}

		case op.NEWTRUE:
		case op.NEWFALSE: {
			return code === op.NEWTRUE;
		}

		case op.BININT1:
		case op.BININT2: {
			return scanner.unsigned();
		}

		case op.BININT: {
			return scanner.data.readInt32LE(scanner.start);
		}

		case op.LONG1:
		case op.LONG4: {
			return binaryInteger(scanner);
		}

		case op.INT:
		case op.LONG: {
			return textInteger(scanner);
		}

		case op.BINFLOAT: {
			return new Float(scanner.data.readDoubleBE(scanner.start));
		}

		case op.FLOAT: {
			return new Float(Number(scanner.line().replace('inf', 'Infinity')));
		}

		case op.BINUNICODE:
		case op.SHORT_BINUNICODE:
		case op.BINUNICODE8: {
			return decodeText(scanner);
		}

		case op.UNICODE: {
			return scanner.line().replaceAll(/\\(?:u([\da-fA-F]{4})|U(000[\da-fA-F]{5}|0010[\da-fA-F]{4}))/g, (_, short?: string, long?: string) => String.fromCodePoint(Number.parseInt((short ?? long)!, 16)));
		}

		case op.BINSTRING:
		case op.SHORT_BINSTRING: {
			return oldString(scanner.bytes());
		}

		case op.STRING: {
			return oldString(Buffer.from(scanner.line().slice(1, -1).replaceAll(/\\(x[\da-f]{2}|.)/gi, (_, escape: string) => unescaped(escape)), 'latin1'));
		}

		case op.BINBYTES:
		case op.SHORT_BINBYTES:
		case op.BINBYTES8: {
			return new Uint8Array(scanner.bytes());
		}

		case op.BYTEARRAY8: {
			return builtin('bytearray', new Uint8Array(scanner.bytes()));
		}

		case op.GLOBAL: {
			return globalOf(scanner);
		}

		default: {
			return undefined;
		}
	}
}

/** How protocol 2 spells a set or a bytearray, so that either spelling is read to the same value. */
export const builtin = (name: string, contents: Value): Instance => new Instance(new Global('__builtin__', name), [contents]);

export function globalOf(scanner: Scanner): Global {
	const [module, name] = scanner.line('utf8').split('\n');
	return new Global(module!, name!);
}

const smallest = (value: bigint): number | bigint => Number.isSafeInteger(Number(value)) ? Number(value) : value;

function binaryInteger(scanner: Scanner): number | bigint {
	const bytes = scanner.bytes();
	if (bytes.length > mostIntegerBytes) {
		scanner.fail('an integer is too long');
	}

	return smallest(BigInt.asIntN(bytes.length * 8, BigInt(`0x0${Buffer.from(bytes.toReversed()).toString('hex')}`)));
}

function textInteger(scanner: Scanner): Value {
	const text = scanner.line();
	if (text === '00' || text === '01') {
		return text === '01';
	}

	return /^-?\d+L?$/.test(text) && text.length <= mostIntegerBytes ? smallest(BigInt(text.replace('L', ''))) : scanner.fail('an integer is malformed');
}

// Python lets a lone surrogate through, as in a path that was not UTF-8, where Node would lose it.
function decodeText(scanner: Scanner): string {
	const text = scanner.data.toString('utf8', scanner.start, scanner.end);
	if (!text.includes('\uFFFD')) {
		return text;
	}

	return scanner.bytes().toString('latin1').split(/(\u00ED[\u00A0-\u00BF][\u0080-\u00BF])/).map((part, index) => {
		const bytes = Buffer.from(part, 'latin1');
		if (index % 2 === 1) {
			return String.fromCodePoint(0xD0_00 | ((bytes[1]! & 0x3F) << 6) | (bytes[2]! & 0x3F));
		}

		return isUtf8(bytes) ? bytes.toString() : scanner.fail('a string is not UTF-8');
	}).join('');
}

// Python 2's str holds text and bytes alike.
const oldString = (bytes: Buffer): Value => isUtf8(bytes) ? bytes.toString() : new Uint8Array(bytes);

function unescaped(escape: string): string {
	return escape.length === 3 ? String.fromCodePoint(Number.parseInt(escape.slice(1), 16)) : {n: '\n', r: '\r', t: '\t'}[escape] ?? escape;
}
