// The tokenizer that Megatron saves with a checkpoint, from 0.21 on.
import {roleOfModelFile} from '../../../saves/inventory/model-files.js';
import {specialToken} from '../../fit/tokenizer.js';
import {withBaseFiles} from '../../model-files.js';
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
