import {Buffer, isUtf8} from 'node:buffer';
import {op} from './opcodes.js';
import type {PickleScanner} from './scanner.js';
import {Float, Global, Instance, type Value} from './values.js';

const longestIntegerBytes = 2 ** 16;

/** The value of an instruction that takes nothing from the stack, or undefined for any other. */
// eslint-disable-next-line complexity -- One case for each opcode.
export function literalOf(code: number, scanner: PickleScanner): Value | undefined {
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
			return decodeUnicodeEscapes(scanner.line());
		}

		case op.BINSTRING:
		case op.SHORT_BINSTRING: {
			return python2String(scanner.bytes());
		}

		case op.STRING: {
			return python2String(decodeQuotedString(scanner.line()));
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

/** A set or a bytearray as the call that protocol 2 pickles, so that every protocol is read to the same value. */
export function builtin(name: string, contents: Value): Instance {
	return new Instance(new Global('__builtin__', name), [contents]);
}

export function globalOf(scanner: PickleScanner): Global {
	const [module, name] = scanner.line('utf8').split('\n');
	return new Global(module!, name!);
}

const numberIfSafe = (value: bigint): number | bigint => Number.isSafeInteger(Number(value)) ? Number(value) : value;

/** A little-endian two's complement integer of any length. */
function binaryInteger(scanner: PickleScanner): number | bigint {
	const bytes = scanner.bytes();
	if (bytes.length > longestIntegerBytes) {
		scanner.fail('an integer is too long');
	}

	const unsigned = BigInt(`0x0${Buffer.from(bytes.toReversed()).toString('hex')}`);
	return numberIfSafe(BigInt.asIntN(bytes.length * 8, unsigned));
}

function textInteger(scanner: PickleScanner): Value {
	const text = scanner.line();
	// Protocols 0 and 1 write False and True like this.
	if (text === '00' || text === '01') {
		return text === '01';
	}

	if (text.length > longestIntegerBytes || !/^-?\d+L?$/.test(text)) {
		scanner.fail('an integer is malformed');
	}

	return numberIfSafe(BigInt(text.replace('L', '')));
}

// The three bytes with which Python encodes a lone surrogate, read as Latin-1.
const encodedSurrogate = /(\u00ED[\u00A0-\u00BF][\u0080-\u00BF])/;

// A Python string may hold lone surrogates, such as a path that was not UTF-8. Node would turn them into U+FFFD.
function decodeText(scanner: PickleScanner): string {
	const text = scanner.data.toString('utf8', scanner.start, scanner.end);
	if (!text.includes('\uFFFD')) {
		return text;
	}

	return scanner.bytes().toString('latin1').split(encodedSurrogate).map((part, index) => {
		const bytes = Buffer.from(part, 'latin1');
		const isSurrogate = index % 2 === 1;
		if (isSurrogate) {
			return String.fromCodePoint(0xD0_00 | ((bytes[1]! & 0x3F) << 6) | (bytes[2]! & 0x3F));
		}

		return isUtf8(bytes) ? bytes.toString() : scanner.fail('a string is not UTF-8');
	}).join('');
}

// Python 2 used `str` for both text and bytes.
const python2String = (bytes: Buffer): Value => isUtf8(bytes) ? bytes.toString() : new Uint8Array(bytes);

const unicodeEscape = /\\(?:u[\da-fA-F]{4}|U000[\da-fA-F]{5}|U0010[\da-fA-F]{4})/g;

/** The character of an escape such as `\x41` or `\u0041`. */
const characterOf = (escape: string): string => String.fromCodePoint(Number.parseInt(escape.slice(2), 16));

const decodeUnicodeEscapes = (text: string): string => text.replaceAll(unicodeEscape, escape => characterOf(escape));

const controlEscapes: Record<string, string> = {n: '\n', r: '\r', t: '\t'};

/** The bytes of a Python 2 string literal, such as `'a\n\xff'`. */
function decodeQuotedString(literal: string): Buffer {
	const text = literal.slice(1, -1).replaceAll(/\\(x[\da-f]{2}|.)/gi, (escape, body: string) =>
		body.length === 1 ? controlEscapes[body] ?? body : characterOf(escape));
	return Buffer.from(text, 'latin1');
}
