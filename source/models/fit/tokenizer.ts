// Reads what the fit check needs of a tokenizer's files. A vocabulary can take 30 MB, so a large one is not parsed.
import {getOrInsert} from '../../core/collections.js';
import {DamageError, incomplete, unlessDamaged} from '../../core/errors.js';
import {asRecord, parseJson, readJson} from '../../formats/codecs/json.js';
import {streamTokenizerJson} from '../../formats/hf/tokenizer-json.js';
import {withByteSource} from '../../storage/byte-source.js';
import {describeFile} from '../../storage/files.js';
import {generationConfigName, textOf, tokenizerConfigName, valuesIn} from '../model-files.js';
import type {AccompanyingFile} from '../model.js';
import type {Misfit} from './misfit.js';

const largestParsed = 2 * 1024 * 1024;
const lfsPointer = 'version https://git-lfs.github.com/spec/';

/** The text of up to `length` bytes at each end of a file. */
function endsOf(path: string, length: number): {size: number; head: string; tail: string} {
	const file = describeFile(path);
	if (!file) {
		throw incomplete(path, 'is missing.');
	}

	const {size} = file;
	const textAt = (offset: number, bytes: number): string =>
		new TextDecoder().decode(withByteSource(file, source => source.read(offset, Math.min(bytes, size - offset))));
	return {size, head: textAt(0, length), tail: textAt(Math.max(0, size - 64), 64)};
}

export function findTokenizerDamage(files: AccompanyingFile[]): Misfit[] {
	return files.filter(({name, role}) => role === 'tokenizer' || name === generationConfigName).flatMap(file => {
		try {
			if ('path' in file) {
				assertWhole(file.path, file.name);
			}

			return [];
		} catch (error) {
			if (error instanceof DamageError) {
				const code = file.name === generationConfigName ? 'config-mismatch' : 'damaged-tokenizer';
				return [{code, message: error.message} satisfies Misfit];
			}

			throw error;
		}
	});
}

// A file of the Hugging Face cache is a link to one that is named by its hash, so `name` gives its kind.
function assertWhole(path: string, name: string): void {
	const {size, head, tail} = endsOf(path, 64);
	if (head.startsWith(lfsPointer)) {
		throw incomplete(path, 'is a Git LFS pointer, and not the tokenizer\'s file. `git lfs pull` fetches that.');
	}

	if (size === 0 && /\.(?:model|tiktoken|spm)$|^vocab/.test(name)) {
		throw incomplete(path, 'is empty, so the tokenizer cannot be loaded.');
	}

	if (name.endsWith('.json') && size <= largestParsed) {
		readJson(path);
	} else if (name.endsWith('.json') && !(/^{\r?\n /.test(head) ? /\n}\s*$/ : /}\s*$/).test(tail)) {
		throw incomplete(path, 'ends in the middle of its JSON. The tokenizer was cut short.');
	}
}

export type SpecialToken = {text: string; id: number};

const valuesNamed = (files: AccompanyingFile[], name: string) => valuesIn(files.find(file => file.name === name));

/** Gives the text of a token such as `eos_token`. */
export function specialTokenTexts(files: AccompanyingFile[]): (key: string) => string | undefined {
	const settings = valuesNamed(files, tokenizerConfigName);
	// Transformers lets the older file win, unless the newer one lists the added tokens.
	const older = 'added_tokens_decoder' in settings ? {} : valuesNamed(files, 'special_tokens_map.json');
	return key => {
		const token = older[key] ?? settings[key];
		const text = asRecord(token)['content'] ?? token;
		return typeof text === 'string' ? text : undefined;
	};
}

/** A token such as `eos_token`, if the files both name it and give its id. */
export function specialToken(files: AccompanyingFile[], key: string): SpecialToken | undefined {
	const text = specialTokenTexts(files)(key);
	if (text === undefined) {
		return undefined;
	}

	const idInConfig = (): number | undefined => {
		const added = Object.entries(asRecord(valuesNamed(files, tokenizerConfigName)['added_tokens_decoder']))
			.find(([, each]) => asRecord(each)['content'] === text);
		return added && Number(added[0]);
	};

	const id = idInTokenizerJson(files, text) ?? idInConfig()
		?? valuesNamed(files, 'added_tokens.json')[text] ?? valuesNamed(files, 'vocab.json')[text];
	return typeof id === 'number' ? {text, id} : undefined;
}

export const tokenizerJsonOf = (files: AccompanyingFile[]) => files.find(({name}) => name === 'tokenizer.json');

const addedToken = /"id":\s*(\d+),\s*"content":\s*("(?:[^"\\]|\\.)*")/g;

const addedByFile = new WeakMap<AccompanyingFile, SpecialToken[]>();

/** The added tokens of tokenizer.json, which come first in the file. */
export function addedTokens(files: AccompanyingFile[]): SpecialToken[] {
	const file = tokenizerJsonOf(files);
	const read = (path: string): SpecialToken[] => Array.from(
		endsOf(path, largestParsed).head.matchAll(addedToken),
		([, id, content]) => ({id: Number(id), text: parseJson(content!, path) as string}),
	);
	return file && 'path' in file
		? getOrInsert(addedByFile, file, () => unlessDamaged(() => read(file.path)) ?? [])
		: [];
}

/** Visits every token of tokenizer.json, the added ones last. False if there is no such file that can be read. */
function visitTokens(files: AccompanyingFile[], visit: (id: number, text: string) => void): boolean {
	const file = tokenizerJsonOf(files);
	const stored = file && 'path' in file ? describeFile(file.path) : undefined;
	const onToken = (text: unknown, id: unknown): void => {
		if (typeof id === 'number') {
			visit(id, String(text));
		}
	};

	const root = stored && unlessDamaged(() => withByteSource(stored, bytes => streamTokenizerJson(bytes, {onToken})));
	for (const {id, content} of [root?.['added_tokens']].flat().map(each => asRecord(each))) {
		onToken(content, id);
	}

	return root !== undefined;
}

/** Every token of tokenizer.json, if there is one. */
export function tokensById(files: AccompanyingFile[]): Map<number, string> | undefined {
	const tokens = new Map<number, string>();
	const isRead = visitTokens(files, (id, text) => {
		tokens.set(id, text);
	});
	return isRead && tokens.size > 0 ? tokens : undefined;
}

const countByFile = new WeakMap<AccompanyingFile, number>();

/** One more than the highest id in tokenizer.json, if there is that file. */
export function countTokens(files: AccompanyingFile[]): number | undefined {
	const file = tokenizerJsonOf(files);
	const count = file && getOrInsert(countByFile, file, () => {
		let highest = -1;
		const isRead = visitTokens(files, id => {
			highest = Math.max(highest, id);
		});
		return isRead ? highest + 1 : 0;
	});
	return count === 0 ? undefined : count;
}

function idInTokenizerJson(files: AccompanyingFile[], text: string): number | undefined {
	const file = tokenizerJsonOf(files);
	const isSmall = file !== undefined && 'path' in file && (describeFile(file.path)?.size ?? 0) <= largestParsed;
	return addedTokens(files).find(token => token.text === text)?.id
		?? (isSmall ? [...tokensById(files) ?? []].find(([, each]) => each === text)?.[0] : undefined);
}

/** The chat templates by name. The usual one is `default`. Files of templates replace all those in the config. */
export function chatTemplatesOf(files: AccompanyingFile[]): Map<string, string> {
	const inFiles = files.flatMap(file => {
		const match = /^(?:chat_template|additional_chat_templates\/(?<name>.+))\.jinja$/.exec(file.name);
		return match ? [{name: match.groups!['name'] ?? 'default', template: textOf(file)}] : [];
	});
	const statedIn = (name: string): unknown => valuesNamed(files, name)['chat_template'];
	const stated = inFiles.length > 0 ? inFiles : statedIn(tokenizerConfigName) ?? statedIn('chat_template.json');
	const listed = Array.isArray(stated) ? stated.map(each => asRecord(each)) : [{name: 'default', template: stated}];
	return new Map(listed.flatMap(({name, template}) =>
		typeof template === 'string' && template.trim() !== '' ? [[String(name), template] as const] : []));
}

/** The text of the default chat template. */
export const chatTemplateOf = (files: AccompanyingFile[]) => chatTemplatesOf(files).get('default')?.trim();
