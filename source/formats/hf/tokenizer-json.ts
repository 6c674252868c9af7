// Streams a tokenizer.json. Parsed whole, one of Gemma's size takes more memory than the rest of an export.
import {type ParsedTokenInfo, TokenParser, TokenType, Tokenizer} from '@streamparser/json';
import {UserError, corrupt, incomplete, messageOf} from '../../core/errors.js';
import {limits, requireWithin} from '../../core/limits.js';
import type {ByteSource} from '../../storage/byte-source.js';
import {asRecord} from '../codecs/json.js';

/** Gets the vocabulary, and the merges of a BPE, which are written either as pairs or as strings. */
export type VocabularyVisitor = {
	onToken: (text: string, id: unknown) => void;
	onMerge?: (merge: string[]) => void;
};

const blockBytes = 2 ** 16;

/** Returns the file's members, with an empty vocabulary and no merges. */
export function streamTokenizerJson(source: ByteSource, visitor: VocabularyVisitor): Record<string, unknown> {
	const {path, size} = source;
	requireWithin(path, 'bytes', size, limits.jsonBytes);
	const lexer = new Tokenizer();
	// Its own decoder drops U+FEFF from the start of a string, and Gemma has tokens that begin with that.
	const decoder = new TextDecoder('utf-8', {fatal: true, ignoreBOM: true});
	(lexer as unknown as {bufferedString: {decoder: unknown}}).bufferedString.decoder = decoder;

	let root: unknown;
	const parser = new TokenParser({paths: ['$']});
	parser.onValue = ({value}) => {
		root = value;
	};

	lexer.onToken = withoutVocabulary(visitor, token => {
		parser.write(token);
	});
	for (let offset = 0; offset < size; offset += blockBytes) {
		const block = source.read(offset, Math.min(blockBytes, size - offset));
		try {
			lexer.write(block);
		} catch (error) {
			throw error instanceof UserError ? error : corrupt(path, `is not valid JSON: ${messageOf(error)}`);
		}
	}

	if (root === undefined) {
		throw incomplete(path, 'ends in the middle of its JSON. The tokenizer was cut short.');
	}

	return asRecord(root);
}

type Consumer = (token: ParsedTokenInfo) => void;

/** Hands what is inside `model.vocab` and `model.merges` to the visitor, and all else to `next`. */
function withoutVocabulary({onToken, onMerge}: VocabularyVisitor, next: Consumer): Consumer {
	/** The key of each object or array that is open, from the root's on. */
	const keys: unknown[] = [];
	let last: unknown;
	let item: unknown[] = [];
	let isObject = false;
	let pieces = 0;
	const isInList = (): boolean => keys[1] === 'model' && (keys[2] === 'vocab' || keys[2] === 'merges');

	const finishItem = (): void => {
		if (item.length > 0 && keys[2] === 'merges') {
			onMerge?.(item.length === 1 ? String(item[0]).split(' ') : item.map(String));
		} else if (item.length > 0 && isObject) {
			onToken(String(item[0]), item.length === 2 ? item[1] : undefined);
		} else if (item.length > 0) {
			// A unigram model lists its pieces in order, each with its score.
			onToken(String(item[0]), pieces++);
		}

		item = [];
	};

	return info => {
		const {token, value} = info;
		const wasInList = isInList();
		if (token === TokenType.LEFT_BRACE || token === TokenType.LEFT_BRACKET) {
			isObject = wasInList ? isObject : token === TokenType.LEFT_BRACE;
			keys.push(last);
		} else if (token === TokenType.COMMA || token === TokenType.RIGHT_BRACE || token === TokenType.RIGHT_BRACKET) {
			if (wasInList && keys.length === 3) {
				finishItem();
			}

			if (token !== TokenType.COMMA) {
				keys.pop();
			}
		} else if (token !== TokenType.COLON) {
			last = value;
			if (wasInList) {
				item.push(value);
			}
		}

		if (!wasInList || !isInList()) {
			next(info);
		}
	};
}
