// Streams a tokenizer.json. Parsed whole, one of Gemma's size takes more memory than the rest of an export.
import {JSONParser} from '@streamparser/json';
import {UserError, corrupt, incomplete, messageOf} from '../../core/errors.js';
import {limits, requireWithin} from '../../core/limits.js';
import type {ByteSource} from '../../storage/byte-source.js';
import {asRecord} from '../codecs/json.js';

export type VocabularyVisitor = {
	/** A member of `model.vocab`: the text and id of a token, or in a unigram model its id and [text, score]. */
	onToken: (key: string | number, value: unknown) => void;
	onMerge: (merge: unknown) => void;
};

type ParserInternals = {tokenizer: {bufferedString: {decoder: unknown}}};

const blockBytes = 2 ** 16;

/** Returns the file's members, with an empty vocabulary and no merges. */
export function streamTokenizerJson(source: ByteSource, visitor: VocabularyVisitor): Record<string, unknown> {
	const {path, size} = source;
	requireWithin(path, 'bytes', size, limits.jsonBytes);
	const parser = new JSONParser({paths: ['$', '$.model.vocab.*', '$.model.merges.*']});
	// The parser's own decoder drops U+FEFF from the start of a string, and Gemma has tokens that begin with it.
	const decoder = new TextDecoder('utf-8', {fatal: true, ignoreBOM: true});
	(parser as unknown as ParserInternals).tokenizer.bufferedString.decoder = decoder;

	let root: unknown;
	parser.onValue = ({key, value, parent, stack}) => {
		if (!parent) {
			root = value;
			return;
		}

		if (stack.at(-1)!.key === 'vocab') {
			visitor.onToken(key!, value);
		} else {
			visitor.onMerge(value);
		}

		if (Array.isArray(parent)) {
			parent.pop();
		} else {
			Reflect.deleteProperty(parent, key!);
		}
	};

	for (let offset = 0; offset < size; offset += blockBytes) {
		const block = source.read(offset, Math.min(blockBytes, size - offset));
		try {
			parser.write(block);
		} catch (error) {
			throw error instanceof UserError ? error : corrupt(path, `is not valid JSON: ${messageOf(error)}`);
		}
	}

	if (root === undefined) {
		throw incomplete(path, 'ends in the middle of its JSON. The tokenizer was cut short.');
	}

	return asRecord(root);
}
