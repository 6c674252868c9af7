// The tokenizer, chat template and stop tokens of an average. What any input was trained with has to be in it.
import {createHash} from 'node:crypto';
import {type AllowOptions, refuseUnlessAllowed} from '../../core/allow.js';
import {UserError} from '../../core/errors.js';
import {withByteSource} from '../../storage/byte-source.js';
import {describeFile} from '../../storage/files.js';
import {tokenIds} from '../config.js';
import {chatTemplateOf, specialToken, tokenizerJsonOf, tokensById} from '../fit/tokenizer.js';
import {canGenerate, generationSetting, withGenerationSetting} from '../generation.js';
import {textOf, withBaseFiles} from '../model-files.js';
import {type AccompanyingFile, type Model, withRepairs, withWarnings} from '../model.js';

export type Tokenizer = {source: string; model: Model; template: string | undefined; tokens: Map<number, string>};

/** The first model, with the fullest tokenizer of them all and the stop tokens of each. */
export function withCommonTokenizer<Kind extends Model>(
	models: Kind[],
	sources: string[],
	options: AllowOptions,
): Kind {
	const first = models[0]!;
	const tokenizers = readTokenizers(models, sources);
	const fullest = tokenizers.toSorted((a, b) => compareFullness(b, a))[0]!;
	const conflict = tokenizers
		.map(other => findVocabularyConflict(fullest, other) ?? findTemplateConflict(fullest, other))
		.find(each => each !== undefined);
	if (conflict) {
		return withEveryStopToken(withWarnings(first, [refuseUnlessAllowed(conflict, options)]), models);
	}

	if (fullest.model === first) {
		return withEveryStopToken(first, models);
	}

	const files = withBaseFiles(fullest.model.files.filter(({role}) => role === 'tokenizer'), first.files);
	const repair = `Took the tokenizer of ${fullest.source}, which has a chat template or tokens that the first lacks.`;
	return withEveryStopToken(withRepairs({...first, files}, [repair]), models);
}

export function readTokenizers(models: Model[], sources: string[]): Tokenizer[] {
	// The saves of one run have the same vocabulary, which is slow to parse.
	const digests = new Set(models.flatMap(({files}) => tokenizerJsonOf(files) ?? []).map(file => digestOf(file)));
	const areAlike = digests.size <= 1 && models.every(({files}) => tokenizerJsonOf(files));
	return models.map((model, index) => ({
		source: sources[index]!,
		model,
		template: chatTemplateOf(model.files),
		tokens: (areAlike ? undefined : tokensById(model.files)) ?? new Map<number, string>(),
	}));
}

// A tokenizer.json can take 30 MB, so it is not held whole.
function digestOf(file: AccompanyingFile): string {
	const hash = createHash('sha256');
	const stored = 'path' in file ? describeFile(file.path) : undefined;
	if (!stored) {
		return hash.update(textOf(file)).digest('hex');
	}

	withByteSource(stored, source => {
		for (let offset = 0; offset < stored.size; offset += 2 ** 16) {
			hash.update(source.read(offset, Math.min(2 ** 16, stored.size - offset)));
		}
	});
	return hash.digest('hex');
}

export function compareFullness(a: Tokenizer, b: Tokenizer): number {
	return Number(a.template !== undefined) - Number(b.template !== undefined) || a.tokens.size - b.tokens.size;
}

function conflictOf(chosen: Tokenizer, other: Tokenizer, fact: string): UserError {
	const paths = [chosen.source, other.source];
	const message = `${paths.join(' and ')} ${fact}. The result has only one tokenizer.`;
	return new UserError('configs-differ', message, {paths});
}

export function findVocabularyConflict(chosen: Tokenizer, other: Tokenizer): UserError | undefined {
	const id = [...other.tokens.keys()].find(each => chosen.tokens.get(each) !== other.tokens.get(each));
	if (id === undefined || chosen.tokens.size === 0) {
		return undefined;
	}

	const [ours, theirs] = [chosen, other].map(({tokens}) => JSON.stringify(tokens.get(id)) ?? 'no token');
	const fact = `have different vocabularies: the id ${id} is ${ours} in one and ${theirs} in the other`;
	return conflictOf(chosen, other, fact);
}

function findTemplateConflict(chosen: Tokenizer, other: Tokenizer): UserError | undefined {
	const isSame = other.template === undefined || other.template === chosen.template;
	return isSame ? undefined : conflictOf(chosen, other, 'have different chat templates');
}

const statedIn = (model: Model): number[] => tokenIds(generationSetting(model, 'eos_token_id'));

export const stopTokensOf = (model: Model): number[] =>
	[...tokenIds(specialToken(model.files, 'eos_token')?.id), ...statedIn(model)];

function withEveryStopToken<Kind extends Model>(result: Kind, models: Model[]): Kind {
	if (!result.config || !canGenerate(result)) {
		return result;
	}

	const own = stopTokensOf(result);
	const lacking = [...new Set(models.flatMap(model => stopTokensOf(model)))].filter(id => !own.includes(id));
	if (lacking.length === 0) {
		return result;
	}

	const files = withGenerationSetting(result, {eos_token_id: [...statedIn(result), ...lacking]});
	return withRepairs({...result, files}, [`Added ${lacking.join(', ')} to eos_token_id, as another input has it.`]);
}
