// The tokenizer that Megatron saves with a checkpoint, from 0.21 on.
import {asRecord} from '../../../formats/codecs/json.js';
import {roleOfModelFile} from '../../../saves/inventory/model-files.js';
import {specialToken} from '../../fit/tokenizer.js';
import {valuesIn, withBaseFiles} from '../../model-files.js';
import type {AccompanyingFile} from '../../model.js';
import type {MegatronSettings} from './settings.js';

const folder = 'tokenizer/';

/** Megatron saves the tokenizer in a folder, and transformers looks for it beside the weights. */
export function withTokenizerAtTop(files: AccompanyingFile[], settings?: MegatronSettings): AccompanyingFile[] {
	const others = files.filter(({name}) => !name.startsWith(folder));
	// This kind is saved as tokenizer.json too, but in a format that transformers cannot read.
	if (settings?.['tokenizer_type'] === 'TikTokenizer') {
		return others.some(({name}) => roleOfModelFile(name) === 'tokenizer') ? others : files;
	}

	const saved = files.filter(({name}) => name.startsWith(folder));
	return withBaseFiles(saved.map(file => ({...file, name: file.name.slice(folder.length)})), others);
}

/** One more than the highest id in tokenizer.json, if there is that file. */
export function countTokens(files: AccompanyingFile[]): number | undefined {
	const {model, added_tokens: added} = valuesIn(files.find(({name}) => name === 'tokenizer.json'));
	const {vocab} = asRecord(model);
	if (vocab === undefined) {
		return undefined;
	}

	// A unigram model lists its pieces in order. The others map each to its id.
	const ids = Array.isArray(vocab) ? [vocab.length - 1] : Object.values(asRecord(vocab));
	let highest = -1;
	for (const id of [...ids, ...[added].flat().map(token => asRecord(token)['id'])]) {
		highest = typeof id === 'number' ? Math.max(highest, id) : highest;
	}

	return highest + 1;
}

export type TokenIds = Record<'bos_token_id' | 'eos_token_id', number | null>;

/** Null where nothing says, since a family's default ids would be another tokenizer's. */
export function tokenIdsOf(files: AccompanyingFile[], settings: MegatronSettings): TokenIds {
	const endOfDocument = settings['null_tokenizer_eod_id'];
	const isStated = settings['tokenizer_type'] === 'NullTokenizer' && typeof endOfDocument === 'number';
	return {
		bos_token_id: specialToken(files, 'bos_token')?.id ?? null,
		eos_token_id: specialToken(files, 'eos_token')?.id ?? (isStated ? endOfDocument : null),
	};
}
