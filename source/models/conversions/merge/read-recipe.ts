// Reads a mergekit recipe. What would change the architecture or the vocabulary is refused by name.
import * as v from 'valibot';
import {parseDocument} from 'yaml';
import {type FloatDtype, parseDtype} from '../../../core/dtypes.js';
import {UserError} from '../../../core/errors.js';
import {mention} from '../../../core/mentions.js';
import {asRecord, isRecord, readText} from '../../../formats/codecs/json.js';
import {namedSchema} from '../../../formats/codecs/schema.js';
import {describeFile, exists, isFile, realPath} from '../../../storage/files.js';
import {isUrl, resolve} from '../../../storage/location.js';
import {findInHubCache, hubCacheDirectory} from '../../hub-cache.js';
import {type MethodName, mergeMethodNames, mergeMethods, modelParameters, takes} from './methods.js';
import {type Parameters, type Recipe, type RecipeModel, type Rule, unsupported} from './recipe.js';

const largestRecipeBytes = 2 ** 20;

// Python's YAML takes `1e-3` for text, so recipes also have numbers in quotes.
const number = v.pipe(v.union([v.number(), v.boolean(), v.pipe(v.string(), v.regex(/\d/))]), v.toNumber(), v.finite());
const gradient = v.union([v.pipe(number, v.transform(value => [value])), v.pipe(v.array(number), v.nonEmpty())]);
const rule = v.strictObject({filter: v.nullish(v.string()), value: gradient});
const rules = v.union([v.pipe(gradient, v.transform(value => [{filter: undefined, value}])), v.array(rule)]);
const parameters = v.nullish(namedSchema(v.unknown()));
const model = v.object({model: v.string(), layer_range: v.nullish(v.array(v.number())), parameters});

const recipeSchema = v.object({
	merge_method: v.string(),
	base_model: v.nullish(v.string()),
	models: v.nullish(v.array(model)),
	slices: v.nullish(v.array(v.object({sources: v.array(model), base_model: v.nullish(v.string()), parameters}))),
	parameters,
	dtype: v.nullish(v.string()),
	out_dtype: v.nullish(v.string()),
	tokenizer_source: v.nullish(v.string()),
	tokenizer: v.nullish(v.looseObject({source: v.nullish(v.string())})),
});

type Written = v.InferOutput<typeof recipeSchema>;

/** `cwd` is where the paths of models start, as in mergekit. */
type Reading = {file: string; cwd: string; method: MethodName; warnings: string[]};

const invalid = (file: string, fault: string): UserError =>
	new UserError('invalid-recipe', `The recipe ${file} ${fault}`, {path: file});

export function readRecipe(file: string, cwd: string): Recipe {
	const values = readYaml(file);
	const parsed = v.safeParse(recipeSchema, values, {abortEarly: true});
	assertNothingUnsupported(file, values);
	if (!parsed.success) {
		const [issue] = parsed.issues;
		throw invalid(file, `has no valid ${v.getDotPath(issue)}. ${issue.message.slice(0, 200)}.`);
	}

	const written = parsed.output;
	const unknown = Object.keys(values).filter(key => !(key in recipeSchema.entries) && !passedOver.has(key));
	const warnings = unknown.map(key => `${key} in ${file} is not a key of a recipe, and has no effect.`);
	const reading = {file, cwd, method: methodOf(file, written.merge_method), warnings};
	const [slice] = written.slices ?? [];
	const entries = slice?.sources ?? written.models;
	if (!entries || (slice && written.models)) {
		throw invalid(file, 'must have either models or slices.');
	}

	// A rule that does not match hands on to the next level: from the model to the slice, and then to the top.
	const shared = joined([slice?.parameters, written.parameters].map(level => parametersOf(level, reading)));
	const baseName = slice?.base_model ?? written.base_model ?? undefined;
	const base = baseName === undefined ? undefined : {...locate(baseName, reading), parameters: {}};
	const models = entries.map(entry =>
		({...locate(entry.model, reading), parameters: parametersOf(entry.parameters, reading, entry.model)}));
	return {
		method: reading.method,
		...withBase(models, base, reading),
		parameters: shared,
		dtype: dtypeOf(file, written.out_dtype ?? written.dtype),
		file,
		layerRanges: entries.flatMap(({layer_range: range}) => range ? [range] : []),
		tokenizer: tokenizerOf(written, base, reading),
		warnings: [...new Set(warnings)],
	};
}

function readYaml(file: string): Record<string, unknown> {
	if (!isFile(file)) {
		const message = `${mention('recipe')} needs a YAML file, but there is no file ${file}.`;
		throw new UserError('not-found', message, {path: file});
	}

	if (describeFile(file)!.size > largestRecipeBytes) {
		throw invalid(file, 'is too large to be one.');
	}

	// As in Python's YAML, the last of two equal keys wins, `<<` merges, and `yes` is true.
	const document = parseDocument(readText(file), {version: '1.1', uniqueKeys: false});
	try {
		const [error] = document.errors;
		if (error) {
			throw error;
		}

		return asRecord(document.toJS());
	} catch (error) {
		throw invalid(file, `is not valid YAML: ${(error as Error).message.split('\n')[0]!.replace(/:?$/, '.')}`);
	}
}

/** Keys that change nothing, unless they are refused. */
const passedOver = new Set(['name', 'modules', 'chat_template']);

function assertNothingUnsupported(file: string, values: Record<string, unknown>): void {
	const {modules, slices, tokenizer, chat_template: template} = values;
	if (Array.isArray(slices) && slices.length > 1) {
		const reason = `has ${slices.length} slices, which stack layers. ckptop takes one that spans them all.`;
		throw unsupported(file, 'slices', reason);
	}

	if (isRecord(modules)) {
		throw unsupported(file, 'modules', 'has modules, which ckptop does not read. Use filters in their place.');
	}

	const settings = asRecord(tokenizer);
	const change = Object.keys(settings).find(key => key !== 'source' && settings[key] !== null);
	if (change !== undefined) {
		throw unsupported(file, 'tokenizer', `has tokenizer.${change}, but ckptop does not change a vocabulary.`);
	}

	if ((template ?? 'auto') !== 'auto') {
		const advice = `Remove it, and name a model that has the template with ${mention('config')}.`;
		throw unsupported(file, 'chat_template', `sets a chat_template, which ckptop does not write. ${advice}`);
	}
}

function methodOf(file: string, written: string): MethodName {
	const method = mergeMethodNames.find(name => name === written.replaceAll('_', '-'));
	if (method === undefined) {
		const known = mergeMethodNames.map(name => name.replaceAll('-', '_')).join(', ');
		const purpose = written === 'passthrough' ? ', which stacks layers' : '';
		throw unsupported(file, 'merge_method', `has the merge_method ${written}${purpose}. ckptop has ${known}.`);
	}

	return method;
}

function dtypeOf(file: string, written: string | null | undefined): FloatDtype | undefined {
	const dtype = typeof written === 'string' ? parseDtype(written.replace(/^torch\./, '')) ?? written : undefined;
	if (dtype !== undefined && dtype !== 'BF16' && dtype !== 'F16' && dtype !== 'F32') {
		throw invalid(file, `has the dtype ${written}. It must be bfloat16, float16 or float32.`);
	}

	return dtype;
}

/** The parameters that the method reads at this level. `owner` is the model that they are listed under, if any. */
function parametersOf(written: Written['parameters'], {file, method, warnings}: Reading, owner?: string): Parameters {
	const read: Parameters = {};
	for (const [name, value] of written ?? []) {
		const parsed = v.safeParse(rules, value);
		if (!takes(method, name) || (owner !== undefined && !modelParameters.includes(name))) {
			// It only saves mergekit some memory.
			const isHarmless = name === 'int8_mask';
			const place = takes(method, name) ? 'under a model' : `on ${method}`;
			warnings.push(...isHarmless ? [] : [`The parameter ${name} in ${file} has no effect ${place}.`]);
		} else if (parsed.success) {
			read[name] = parsed.output.map(({filter, value}): Rule => ({filter: filter ?? undefined, value}));
		} else {
			const forms = 'a number, a list of numbers, or a list of filter and value';
			const subject = owner === undefined ? name : `${name} for ${owner}`;
			throw invalid(file, `has a wrong ${subject}. It must be ${forms}.`);
		}
	}

	return read;
}

function joined(levels: Parameters[]): Parameters {
	const names = new Set(levels.flatMap(level => Object.keys(level)));
	return Object.fromEntries([...names].map(name => [name, levels.flatMap(level => level[name] ?? [])]));
}

/** `MODEL` or `MODEL+ADAPTER`, each a path or the id of a model in the Hugging Face cache, perhaps with `@REVISION`. */
function locate(name: string, {file, cwd}: Reading): Omit<RecipeModel, 'parameters'> {
	const find = (part: string): string | undefined => {
		const [id, revision] = part.split('@');
		const path = resolve(cwd, part);
		return part !== '' && (isUrl(path) || exists(path)) ? path : findInHubCache(id!, revision);
	};

	const parts = !isUrl(name) && find(name) !== undefined ? [name] : name.split('+');
	if (parts.length > 2) {
		throw invalid(file, `names ${name}, but a model can have only one adapter.`);
	}

	const [path, adapter] = parts.map(part => {
		const found = find(part);
		if (found === undefined) {
			const message = `The recipe ${file} names ${part}, which is neither a path from ${resolve(cwd)} `
				+ `nor a model in the cache ${hubCacheDirectory()}. Nothing is downloaded.`;
			throw new UserError('not-found', message, {path: part});
		}

		return found;
	});
	return adapter === undefined ? {path: path!} : {path: adapter, adapterBase: path};
}

/** A recipe may list its base among its models, or not. SLERP starts from it, and a linear merge counts it like any. */
function withBase(
	listed: RecipeModel[],
	base: RecipeModel | undefined,
	{file, method}: Reading,
): Pick<Recipe, 'base' | 'models'> {
	const identityOf = ({path, adapterBase = path}: RecipeModel): string =>
		`${realPath(path)}\0${realPath(adapterBase)}`;
	const others = listed.filter(each => !base || identityOf(each) !== identityOf(base));
	if (mergeMethods[method].needsBase) {
		if (!base) {
			throw invalid(file, `has no base_model, which ${method} needs.`);
		}

		return {base, models: others};
	}

	if (base && method === 'slerp') {
		return {models: [base, ...others]};
	}

	return {models: base && others.length === listed.length ? [...listed, base] : listed};
}

function tokenizerOf(written: Written, base: RecipeModel | undefined, reading: Reading): Recipe['tokenizer'] {
	const source = written.tokenizer ? written.tokenizer.source ?? 'union' : written.tokenizer_source ?? undefined;
	const key = written.tokenizer ? 'tokenizer' : 'tokenizer_source';
	if (source === undefined) {
		return undefined;
	}

	if (source === 'union') {
		return {key};
	}

	const owner = source === 'base' ? base : locate(source, reading);
	return {key, source: owner?.adapterBase ?? owner?.path};
}
