// Reads a JSON object in which one array may be too long to hold in memory, such as the log of a long run.
import {Buffer} from 'node:buffer';
import {limits, requireWithin} from '../../core/limits.js';
import {type ByteSource, withByteSource} from '../../storage/byte-source.js';
import {describeFile} from '../../storage/files.js';
import {asRecord, parseJson, readJson} from './json.js';

const blockBytes = 2 ** 20;

/** Passes each item of the member `key` to `onItem`, and returns the object's other members. */
export function readJsonWithLongArray(
	path: string,
	key: string,
	onItem: (item: unknown) => void,
): Record<string, unknown> {
	const takeItems = (items: unknown): void => {
		for (const item of Array.isArray(items) ? items : []) {
			onItem(item);
		}
	};

	const file = describeFile(path);
	const isLong = file !== undefined && file.size > blockBytes;
	const parsed = isLong ? withByteSource(file, source => parseInBlocks(source, key, takeItems)) : readJson(path);
	const {[key]: lastItems, ...members} = asRecord(parsed);
	takeItems(lastItems);
	return members;
}

/** Cuts the array's whole items out of the text after each block, and at the end parses what is left. */
function parseInBlocks({path, size, read}: ByteSource, key: string, takeItems: (items: unknown) => void): unknown {
	const finder = new ArrayFinder(key);
	let text = Buffer.alloc(0);
	for (let offset = 0; offset < size; offset += blockBytes) {
		requireWithin(path, `bytes outside ${key}`, text.length, limits.jsonBytes);
		const scanned = text.length;
		text = Buffer.concat([text, read(offset, Math.min(blockBytes, size - offset))]);
		const items = finder.wholeItems(text, scanned);
		if (items) {
			takeItems(parseJson(`[${text.toString('utf8', items.start, items.end)}]`, path));
			text = Buffer.concat([text.subarray(0, items.start), text.subarray(items.end + 1)]);
		}
	}

	return parseJson(new TextDecoder().decode(text), path);
}

const [quote, backslash, comma, openBracket, closeBracket, openBrace, closeBrace] = Buffer.from(String.raw`"\,[]{}`);
const isOpening = (byte: number): boolean => byte === openBracket || byte === openBrace;
const isClosing = (byte: number): boolean => byte === closeBracket || byte === closeBrace;

/** Follows the strings and the nesting of a JSON text, to find where one member's items end. */
class ArrayFinder {
	private readonly opening: RegExp;
	private depth = 0;
	private isInString = false;
	private isEscaped = false;
	/** Where the items begin. Undefined outside the array. */
	private start: number | undefined;

	constructor(key: string) {
		this.opening = new RegExp(String.raw`"${key}"\s*:\s*$`);
	}

	/** Reads on from `from`, and returns the range of the items that a comma follows. That comma is at `end`. */
	wholeItems(text: Buffer, from: number): {start: number; end: number} | undefined {
		let items: {start: number; end: number} | undefined;
		for (let index = from; index < text.length; index++) {
			const byte = text[index]!;
			if (this.isInString) {
				this.isInString = this.isEscaped || byte !== quote;
				this.isEscaped = !this.isEscaped && byte === backslash;
				continue;
			}

			this.isInString = byte === quote;
			if (isOpening(byte)) {
				this.enter(text, index);
			} else if (isClosing(byte)) {
				this.depth--;
				this.start = this.depth < 2 ? undefined : this.start;
			} else if (byte === comma && this.depth === 2 && this.start !== undefined) {
				items = {start: this.start, end: index};
			}
		}

		return items;
	}

	private enter(text: Buffer, index: number): void {
		this.depth++;
		const isMemberArray = this.depth === 2 && text[index] === openBracket;
		if (isMemberArray && this.opening.test(text.toString('latin1', Math.max(0, index - 80), index))) {
			this.start = index + 1;
		}
	}
}
