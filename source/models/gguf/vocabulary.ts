// The tokens of a tokenizer.json, as GGUF lists them: one for each row of the embedding, with a type.
import * as v from 'valibot';
import {UserError, corrupt} from '../../core/errors.js';
import type {StoredFile} from '../../core/file-table.js';
import {isCount} from '../../core/limits.js';
import {grouped} from '../../core/text.js';
import {asRecord} from '../../formats/codecs/json.js';
import {conform, count} from '../../formats/codecs/schema.js';
import {streamTokenizerJson} from '../../formats/hf/tokenizer-json.js';
import {withByteSource} from '../../storage/byte-source.js';
import {PackedTexts, type Scratch, TextIndex} from './packed-texts.js';
import {type TokenizerPipeline, pipelineOf, unsupportedTokenizer} from './pipeline.js';

export const tokenTypes = {normal: 1, control: 3, userDefined: 4, unused: 5, byte: 6};

const flag = v.optional(v.boolean(), false);
const addedToken = v.object({
	id: count, content: v.string(), special: flag, lstrip: flag, rstrip: flag, single_word: flag,
});
const addedSchema = v.object({added_tokens: v.nullish(v.array(addedToken), [])});

export type AddedToken = v.InferOutput<typeof addedToken>;

export type Vocabulary = {
	pipeline: TokenizerPipeline;
	/** All of them, with those that lie beyond the embedding. */
	added: AddedToken[];
	/** By id. Like the scores, they are in shared memory, which reaches a worker without being copied. */
	types: Int32Array;
	textOf: (id: number) => string;
	idOf: (text: string) => number | undefined;
	/** Each is its two tokens, with a space between. */
	merges: PackedTexts;
};

// Some tokenizers do not mark these as special, though no text is meant to contain them.
const controlText = /^(?:<\|.*\|>|<｜.*｜>|<unused.*>|<pad>|<mask>|<2mass>|\[@BOS@])$/s;
const byteText = /^<0x[\da-f]{2}>$/i;

export function readVocabulary(file: StoredFile, rows: number, scratch: Scratch): Vocabulary {
	const {root, tokens, places, merges, beyond} = readLists(file, rows, scratch);
	const pipeline = pipelineOf(root);
	const added = conform(addedSchema, root, file.path).added_tokens;
	const addedById = new Map(added.map(token => [token.id, token]));
	const rowless = beyond.find(({id}) => !addedById.has(id));
	if (rowless) {
		throw beyondEmbedding(rowless, rows);
	}

	const types = new Int32Array(new SharedArrayBuffer(4 * rows));
	const textOf = (id: number): string => {
		const text = addedById.get(id)?.content ?? (places[id]! < 0 ? `[PAD${id}]` : tokens.at(places[id]!));
		// Such a token is looked for in the text as it is given, before any space becomes ▁.
		return types[id] === tokenTypes.userDefined && !pipeline.pre ? text.replaceAll('▁', ' ') : text;
	};

	const index = new TextIndex(scratch, rows, textOf);
	for (let id = 0; id < rows; id++) {
		const token = addedById.get(id);
		const plainType = places[id]! < 0 ? tokenTypes.unused : tokenTypes.normal;
		const addedType = token?.special === true || controlText.test(token?.content ?? '') ? 'control' : 'userDefined';
		const isByte = !pipeline.pre && byteText.test(textOf(id));
		types[id] = isByte ? tokenTypes.byte : (token ? tokenTypes[addedType] : plainType);
		const twin = index.add(id);
		if (twin !== undefined) {
			throw unsupportedTokenizer(`${JSON.stringify(textOf(id))} as both token ${twin} and token ${id}`);
		}
	}

	const addedIds = new Map(added.map(({id, content}) => [content, id]));
	return {pipeline, added, types, textOf, idOf: text => addedIds.get(text) ?? index.indexOf(text), merges};
}

/** `places` gives each id's index in `tokens`, or -1. `beyond` holds some of the tokens that have no row. */
function readLists(file: StoredFile, rows: number, scratch: Scratch) {
	const tokens = new PackedTexts(scratch, file.size);
	const merges = new PackedTexts(scratch, file.size);
	const places = scratch.indices(rows);
	const beyond: Array<{id: number; content: string}> = [];
	const root = withByteSource(file, source => streamTokenizerJson(source, {
		onToken(content, id) {
			if (!isCount(id) || places[id]! >= 0) {
				throw corrupt(file.path, `does not give the token ${JSON.stringify(content)} an id of its own.`);
			}

			if (id < rows) {
				places[id] = tokens.length;
				tokens.push(content);
			} else {
				beyond.push({id, content});
			}
		},
		onMerge(pair) {
			if (pair.length !== 2) {
				throw corrupt(file.path, `has the merge ${JSON.stringify(pair)}, which is not a pair of tokens.`);
			}

			// Both kinds of tokenizer replace every space before they merge, so such a merge never applies.
			if (!pair.join('').includes(' ')) {
				merges.push(pair.join(' '));
			}
		},
	}));
	if (tokens.length === 0 && asRecord(root['model'])['type'] === 'BPE') {
		throw corrupt(file.path, 'has no vocabulary.');
	}

	return {root, tokens, places, merges, beyond};
}

/** The pair whose result has the highest score is merged first, so scores must follow the order of the merges. */
export function tokenScores({types, merges, idOf}: Vocabulary): Float32Array {
	const scores = new Float32Array(new SharedArrayBuffer(4 * types.length)).fill(-1e9);
	for (let rank = merges.length - 1; rank >= 0; rank--) {
		const id = idOf(merges.at(rank).replace(' ', ''));
		if (id !== undefined) {
			scores[id] = -rank;
		}
	}

	return scores;
}

export function beyondEmbedding({id, content}: {id: number; content: string}, rows: number): UserError {
	const message = `The tokenizer gives ${JSON.stringify(content)} the id ${grouped(id)}, but the embedding has only `
		+ `${grouped(rows)} rows. Is this the tokenizer that was trained with, and was the embedding resized for it?`;
	return new UserError('token-beyond-embedding', message, {token: content, id, rows});
}
