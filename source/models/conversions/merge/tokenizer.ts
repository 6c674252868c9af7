// The tokenizer, chat template and stop tokens of a merge. Where the fine-tunes differ, the user must choose.
import {type AllowOptions, refuseUnlessAllowed} from '../../../core/allow.js';
import {UserError} from '../../../core/errors.js';
import {mention} from '../../../core/mentions.js';
import {plural} from '../../../core/text.js';
import {withBaseFiles, withTokenizerOf} from '../../model-files.js';
import {type SavedModel, withRepairs, withWarnings} from '../../model.js';
import {
	type Tokenizer, compareFullness, findVocabularyConflict, readTokenizers, stopTokensOf,
} from '../average-tokenizer.js';
import {type Recipe, modelsOf, unsupported} from './recipe.js';

const tokenizerFilesOf = ({files}: Tokenizer['model']) => files.filter(({role}) => role === 'tokenizer');

/**
The model whose config and files the result gets. It is a fine-tune, since a base often lacks the chat template and the
end token that they were all trained with. `config` names another.
*/
export function chooseModelFiles(
	models: SavedModel[],
	recipe: Recipe,
	options: AllowOptions & {config?: string},
): SavedModel {
	const sources = modelsOf(recipe).map(({path}) => path);
	const {config: given} = options;
	const first = models.at(-recipe.models.length)!;
	const chosen = given === undefined ? first : withTokenizerOf(models[sources.indexOf(given)] ?? first, given);
	const [own, ...inputs] = readTokenizers([chosen, ...models], [given ?? recipe.models[0]!.path, ...sources]);
	const fineTunes = inputs.slice(-recipe.models.length);
	// An input without a tokenizer, such as a trainer's save, says nothing of its template.
	const withTokenizer = fineTunes.filter(({model}) => tokenizerFilesOf(model).length > 0);
	const givenFiles = given === undefined ? [] : tokenizerFilesOf(withTokenizerOf({...chosen, files: []}, given));
	const isSettled = givenFiles.length > 0;
	const fullest = isSettled ? own! : withTokenizer.toSorted((a, b) => compareFullness(b, a))[0] ?? inputs[0]!;
	const warnings = checkVocabularies(fullest, inputs, recipe, options);
	if (!isSettled) {
		assertAlike(withTokenizer, 'chat templates', ({template}) => template);
	}

	if (given === undefined) {
		const stated = fineTunes.filter(({model}) => stopTokensOf(model).length > 0);
		assertAlike(stated, 'stop tokens', ({model}) =>
			[...new Set(stopTokensOf(model))].toSorted((a, b) => a - b).join(','));
	}

	const result = withWarnings(chosen, warnings);
	const borrowed = isSettled || fullest.model === first ? [] : tokenizerFilesOf(fullest.model);
	const repairs = borrowed.length > 0 ? [`Took the tokenizer of ${fullest.source}.`] : [];
	return withRepairs({...result, files: withBaseFiles(borrowed, result.files)}, repairs);
}

function checkVocabularies(chosen: Tokenizer, inputs: Tokenizer[], recipe: Recipe, options: AllowOptions): string[] {
	if (recipe.tokenizer) {
		return checkRowsStay(chosen, inputs, recipe);
	}

	const conflict = inputs.map(other => findVocabularyConflict(chosen, other)).find(each => each !== undefined);
	return conflict ? [refuseUnlessAllowed(conflict, options)] : [];
}

/** A recipe's tokenizer needs no building if every input has each of its tokens, at the same id. */
function checkRowsStay(chosen: Tokenizer, inputs: Tokenizer[], {file, tokenizer}: Recipe): string[] {
	const {key, source} = tokenizer!;
	const larger = chosen.tokens.size === 0 ? [] : inputs.filter(({tokens}) => tokens.size > chosen.tokens.size);
	const conflict = inputs.map(other => findVocabularyConflict(other, chosen)).find(each => each !== undefined);
	if (conflict !== undefined || (source === undefined && larger.length > 0)) {
		const reason = `has a ${key}, and the models' vocabularies differ. ckptop does not build a union of `
			+ `tokenizers, or move or fill in the rows of an embedding. Without ${key}, tokens that were only added `
			+ 'in spare rows are kept.';
		throw unsupported(file!, key, reason);
	}

	return larger.map(other => `The result has the tokenizer of ${chosen.source}, which lacks `
		+ `${plural(other.tokens.size - chosen.tokens.size, 'token')} of ${other.source}.`);
}

function assertAlike(tokenizers: Tokenizer[], what: string, valueOf: (tokenizer: Tokenizer) => unknown): void {
	const other = tokenizers.find(each => valueOf(each) !== valueOf(tokenizers[0]!));
	if (other) {
		const paths = [tokenizers[0]!.source, other.source];
		const message = `${paths.join(' and ')} have different ${what}. `
			+ `Name the model whose template and stop tokens the merge should have, as ${mention('config')}.`;
		throw new UserError('config-needed', message, {paths});
	}
}
