// Reads a mergekit recipe. What would change the architecture or the vocabulary is refused by name.
import * as v from 'valibot';
import {isAlias, isPair, isScalar, parseDocument, visit} from 'yaml';
import {type FloatDtype, parseDtype} from '../../../core/dtypes.js';
import {UserError} from '../../../core/errors.js';
import {mention} from '../../../core/mentions.js';
import {asRecord, readText} from '../../../formats/codecs/json.js';
import {namedSchema} from '../../../formats/codecs/schema.js';
import {describeFile, exists, isFile} from '../../../storage/files.js';
import {isUrl, resolve} from '../../../storage/location.js';
import {findInHubCache, hubCacheDirectory} from '../../hub-cache.js';
import {type MethodName, mergeMethodNames, mergeMethods, modelParameters, takes} from './methods.js';
import {type Parameters, type Recipe, type RecipeModel, type Rule, identityOf, unsupported} from './recipe.js';

const largestRecipeBytes = 2 ** 20;

// Python's YAML takes `1e-3` for text, so recipes also have numbers in quotes.
const number = v.pipe(v.union([v.number(), v.boolean(), v.pipe(v.string(), v.regex(/\d/))]), v.toNumber(), v.finite());
const gradient = v.union([v.pipe(number, v.transform(value => [value])), v.pipe(v.array(number), v.nonEmpty())]);
const rule = v.strictObject({filter: v.nullish(v.string()), value: gradient});
const rules = v.union([v.pipe(gradient, v.transform(value => [{filter: undefined, value}])), v.array(rule)]);
const parameters = v.nullish(namedSchema(v.unknown()));
const layerRange = v.strictTuple([v.number(), v.number()]);
const model = v.object({model: v.string(), layer_range: v.nullish(layerRange), parameters});
const slice = v.object({sources: v.array(model), base_model: v.nullish(v.string()), parameters});
const moduleEntries = {models: v.nullish(v.array(model)), slices: v.nullish(v.array(slice)), parameters};

const recipeSchema = v.object({
	merge_method: v.string(),
	base_model: v.nullish(v.string()),
	...moduleEntries,
	modules: v.nullish(v.object({default: v.object(moduleEntries)})),
	dtype: v.nullish(v.string()),
	out_dtype: v.nullish(v.string()),
	tokenizer_source: v.nullish(v.string()),
	tokenizer: v.nullish(v.looseObject({source: v.nullish(v.string())})),
});

type Written = v.InferOutput<typeof recipeSchema>;

type Slice = v.InferOutput<typeof slice>;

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
	const inner = written.modules?.default;
	const {models, slices: listed} = inner ?? written;
	const slices: Slice[] = listed ?? [{sources: models ?? []}];
	const lists = [written.models, written.slices, inner?.models, inner?.slices].filter(list => Array.isArray(list));
	if (lists.length !== 1 || !slices[0]?.sources[0]) {
		throw invalid(file, 'must have either models or slices.');
	}

	const layerRanges = layerRangesOf(file, slices);
	const read = slices.map((each, index) =>
		readSlice({...each, base_model: each.base_model ?? written.base_model}, reading, slices[1] && index));
	// A rule that does not match hands on to the next level: from the model to its slice, the module, and the top.
	const outer = [inner?.parameters, written.parameters].map(level => parametersOf(level, reading));
	return {
		method: reading.method,
		base: read[0]!.base,
		models: modelsOfAll(file, read),
		parameters: joined([...read.map(each => each.parameters), ...outer]),
		dtype: dtypeOf(file, written.out_dtype ?? written.dtype),
		file,
		layerRanges,
		tokenizer: tokenizerOf(written, read[0]!.named, reading),
		warnings: [...new Set(warnings)],
	};
}

/** `named` is its base_model, also where the method has no base. */
type ReadSlice = Pick<Recipe, 'base' | 'models' | 'parameters'> & {named?: RecipeModel};

/** `index` is set if there are several. */
function readSlice({sources, base_model: name, parameters}: Slice, reading: Reading, index?: number): ReadSlice {
	const rulesOf = (level: Written['parameters'], owner?: string): Parameters =>
		Object.fromEntries(Object.entries(parametersOf(level, reading, owner))
			.map(([key, list]) => [key, list.map(each => ({slice: index, ...each}))]));
	const named = typeof name === 'string' ? {...locate(name, reading), parameters: {}} : undefined;
	const models = sources.map(entry =>
		({...locate(entry.model, reading), parameters: rulesOf(entry.parameters, entry.model)}));
	return {...withBase(models, named, reading), parameters: rulesOf(parameters), named};
}

/** Each model, with its rules from every slice. */
function modelsOfAll(file: string, slices: ReadSlice[]): RecipeModel[] {
	const {models: first} = slices[0]!;
	const identitiesOf = ({named, models}: ReadSlice): string =>
		JSON.stringify([named && identityOf(named), models.map(each => identityOf(each)).toSorted()]);
	if (new Set(slices.map(each => identitiesOf(each))).size > 1) {
		throw unsupported(file, 'slices', 'has slices of different models or bases. ckptop needs the same in each.');
	}

	return first.map(own => {
		const later = slices.slice(1).map(({models}) => models.find(each => identityOf(each) === identityOf(own))!);
		return {...own, parameters: joined([own, ...later].map(each => each.parameters))};
	});
}

/** Slices may divide the layers, to give them different parameters, as long as every layer stays where it is. */
function layerRangesOf(file: string, slices: Slice[]): Recipe['layerRanges'] {
	const ranges: Array<[number, number]> = [];
	for (const {sources} of slices) {
		const [range, ...others] = sources.flatMap(({layer_range: each}) => each ? [each] : []);
		const other = others.find(each => String(each) !== String(range));
		if (other) {
			const reason = `merges the layer_range [${range!.join(', ')}] with [${other.join(', ')}]. `
				+ 'ckptop merges each layer only with the same layer.';
			throw unsupported(file, 'layer_range', reason);
		}

		if (!range && slices.length > 1) {
			throw invalid(file, 'has a slice without a layer_range.');
		}

		const start = ranges.at(-1)?.[1] ?? 0;
		if (range && (range[0] !== start || range[1] <= start)) {
			const reason = `has the layer_range [${range.join(', ')}] where layer ${start} comes next. `
				+ 'ckptop does not stack or drop layers.';
			throw unsupported(file, slices.length > 1 ? 'slices' : 'layer_range', reason);
		}

		ranges.push(...range ? [range] : []);
	}

	return ranges;
}

const textKeys = new Set<unknown>(['model', 'base_model', 'tokenizer_source', 'source', 'filter']);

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

		// A sweep's models have names such as `1e-4` and `e1`, which YAML takes for numbers.
		visit(document, (_, node, path) => {
			const pair = path.at(-1);
			const isText = isPair(pair) && pair.value === node && isScalar(pair.key) && textKeys.has(pair.key.value);
			const scalar = isText && isAlias(node) ? node.resolve(document) : node;
			if (isText && isScalar(scalar) && scalar.value !== null) {
				scalar.value = scalar.source;
			}
		});
		return asRecord(document.toJS());
	} catch (error) {
		throw invalid(file, `is not valid YAML: ${(error as Error).message.split('\n')[0]!.replace(/:?$/, '.')}`);
	}
}

/** Keys that change nothing, unless they are refused. */
const passedOver = new Set(['name', 'chat_template']);

function assertNothingUnsupported(file: string, values: Record<string, unknown>): void {
	const {modules, tokenizer, chat_template: template} = values;
	const part = Object.keys(asRecord(modules)).find(name => name !== 'default');
	if (part !== undefined) {
		const reason = `has the module ${part}, but ckptop reads only default, which is the whole model. `
			+ 'List the models once, and give each part its values with a filter.';
		throw unsupported(file, 'modules', reason);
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
