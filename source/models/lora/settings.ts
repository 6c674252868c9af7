// An adapter's settings: where they are recorded, and what they say about how it is merged.
import * as v from 'valibot';
import {UserError} from '../../core/errors.js';
import {mention} from '../../core/mentions.js';
import {isRecord, readJson} from '../../formats/codecs/json.js';
import {conform, count, namedSchema} from '../../formats/codecs/schema.js';
import {enclosingSave} from '../../saves/names.js';
import {isDirectory, isFile} from '../../storage/files.js';
import {dirname, join} from '../../storage/location.js';

const finite = v.pipe(v.number(), v.finite());
const names = v.array(v.string());
const indices = v.array(count);

// Unsloth writes these at the top, and again in `auto_mapping`, where they outlive a save by peft.
const layoutMark = {lora_B_layout: v.nullish(v.string())};
const unslothMarks = {
	...layoutMark,
	unsloth_fused_expert_lora: v.nullish(v.object({parameters: v.nullish(namedSchema(v.object(layoutMark)))})),
};

const schema = v.object({
	peft_type: v.nullish(v.string()),
	peft_version: v.nullish(v.string()),
	task_type: v.nullish(v.string()),
	base_model_name_or_path: v.nullish(v.string()),
	revision: v.nullish(v.string()),
	r: v.nullish(count),
	lora_alpha: v.nullish(finite),
	rank_pattern: v.nullish(namedSchema(count)),
	alpha_pattern: v.nullish(namedSchema(finite)),
	use_rslora: v.nullish(v.boolean()),
	use_dora: v.nullish(v.boolean()),
	lora_bias: v.nullish(v.boolean()),
	fan_in_fan_out: v.nullish(v.boolean()),
	bias: v.nullish(v.string()),
	init_lora_weights: v.nullish(v.union([v.boolean(), v.string()])),
	target_modules: v.nullish(v.union([v.string(), names])),
	target_parameters: v.nullish(names),
	modules_to_save: v.nullish(names),
	trainable_token_indices: v.nullish(v.union([indices, namedSchema(indices)])),
	ensure_weight_tying: v.nullish(v.boolean()),
	auto_mapping: v.nullish(v.object({
		...unslothMarks,
		unsloth_fixed: v.nullish(v.boolean()),
		base_model_class: v.nullish(v.string()),
		parent_library: v.nullish(v.string()),
	})),
	...unslothMarks,
});

/** PEFT's own keys. A state dict with no config has none of them. */
export type LoraSettings = v.InferOutput<typeof schema> & {
	/** The file that they came from. */
	path?: string;
	/** The options that are set, and that ckptop does not know to be harmless. */
	unknown: string[];
};

// These only say which layers get an adapter, or how it starts and trains. The tensors show the outcome.
const harmless = new Set([
	'astra_config',
	'corda_config',
	'eva_config',
	'exclude_modules',
	'inference_mode',
	'layers_pattern',
	'layers_to_transform',
	'loftq_config',
	'lora_dropout',
	'lora_ga_config',
	'megatron_core',
	'qalora_group_size',
	'runtime_config',
]);

// Unsloth leaves notes to itself, which peft ignores.
const isHarmless = (key: string): boolean => harmless.has(key) || key.startsWith('unsloth_');

export const readLoraSettings = (path: string): LoraSettings => parseLoraSettings(readJson(path), path);

export function parseLoraSettings(json: unknown, path: string): LoraSettings {
	const settings = conform(schema, json, path);
	const unknown = Object.entries(json as Record<string, unknown>)
		.filter(([key, value]) => !Object.hasOwn(schema.entries, key) && !isHarmless(key) && isSet(value))
		.map(([key]) => key);
	// The merger of some verl releases writes an alpha of 0, to say that it did not know.
	return {...settings, lora_alpha: settings.lora_alpha === 0 ? undefined : settings.lora_alpha, path, unknown};
}

function isSet(value: unknown): boolean {
	const isEmpty = (Array.isArray(value) || isRecord(value)) && Object.keys(value).length === 0;
	return value !== null && value !== false && !isEmpty;
}

export function requireLora({peft_type: type, path}: LoraSettings): void {
	if ((type ?? 'LORA') !== 'LORA') {
		const message = `${path} has the peft_type ${type}. ckptop knows only LORA; use peft itself for this adapter.`;
		throw new UserError('unsupported-adapter', message, {path, peft_type: type});
	}
}

const initsThatKeepTheBase = /^(?:gaussian|eva|orthogonal|mica|nora)$/i;
const initsThatChangeTheBase = /^(?:pissa|olora|corda|astra|loftq|lora_ga)/i;

/** With `holdsBase`, the training state has the base's weights, including any change that initialisation made. */
export function requireMergeable(settings: LoraSettings, holdsBase: boolean): void {
	const {path, unknown, init_lora_weights: start} = settings;
	const refuse = (setting: string, reason: string): never => {
		throw new UserError('unsupported-setting', `${path} ${reason}`, {path, setting});
	};

	if (unknown.length > 0) {
		refuse(unknown[0]!, `sets ${unknown.join(' and ')}, which may change what a merge means. Merge it with peft.`);
	}

	if (typeof start !== 'string' || initsThatKeepTheBase.test(start)) {
		return;
	}

	if (!initsThatChangeTheBase.test(start)) {
		refuse('init_lora_weights', `has the unknown init_lora_weights "${start}", which may have changed the base.`);
	}

	if (!holdsBase) {
		const cause = `has init_lora_weights "${start}", which changed the base's weights before training`;
		const advice = 'Merge it with peft, or from a training state that holds the changed base.';
		refuse('init_lora_weights', `${cause}, so the adapter does not fit the original base. ${advice}`);
	}
}

/** The rank that the config gives a module, or a parameter of `target_parameters`. */
export function statedRank(settings: LoraSettings, key: string): number | undefined {
	return byPattern(settings, 'rank_pattern', key) ?? settings.r ?? undefined;
}

/** What the product of a layer's factors is multiplied by. Undefined if alpha is unknown. */
export function scaleOf(settings: LoraSettings, key: string, rank: number): number | undefined {
	const alpha = byPattern(settings, 'alpha_pattern', key) ?? settings.lora_alpha ?? undefined;
	return alpha === undefined ? undefined : Math.fround(alpha / (settings.use_rslora ? Math.sqrt(rank) : rank));
}

// As in peft, the first pattern that matches the end of the name wins.
function byPattern(settings: LoraSettings, setting: 'rank_pattern' | 'alpha_pattern', key: string): number | undefined {
	for (const [pattern, value] of settings[setting] ?? []) {
		if (compile(pattern, settings.path, setting).test(key)) {
			return value;
		}
	}

	return undefined;
}

function compile(pattern: string, path: string | undefined, setting: string): RegExp {
	// JavaScript would read Python's \A and \Z as letters, and so match nothing without complaint.
	const source = pattern.replaceAll(/\\[\s\S]/g, escape => ({'\\A': '^', '\\Z': '$'})[escape] ?? escape);
	try {
		return new RegExp(String.raw`^(?:.*\.)?(?:${source})$`);
	} catch {
		const message = `${path} has "${pattern}" in ${setting}, a regular expression that ckptop cannot read.`;
		throw new UserError('unsupported-setting', message, {path, setting});
	}
}

/** Whether a list such as `target_parameters` names this module or parameter, in full or by its last parts. */
export function matchesModule(list: Iterable<string> | null | undefined, name: string): boolean {
	return [...list ?? []].some(entry => name === entry || name.endsWith(`.${entry}`));
}

export const adapterConfigName = 'adapter_config.json';

/** What verl records: only the rank, the task and alpha as a whole number. */
export const verlRecordName = 'lora_train_meta.json';

/** The fullest record of the adapter in the checkpoint at `path`. `adapter` is its name in a state dict. */
export function findSettingsFile(path: string, adapter = 'default'): string | undefined {
	const directory = isDirectory(path) ? path : dirname(path);
	const directories = [...new Set([directory, enclosingSave(directory)])];
	// PEFT saves every adapter but the default one in a folder of its name.
	const ofNamed = directories.map(each => join(each, adapter, adapterConfigName));
	const names = [adapterConfigName, join('lora_adapter', adapterConfigName), verlRecordName];
	const ofDefault = directories.flatMap(each => names.map(name => join(each, name)));
	return [...ofNamed, ...ofDefault].find(file => isFile(file));
}

/** `given` is the `adapterConfig` option: the file, or a directory that has it. */
export function givenSettingsFile(given: string): string {
	const path = isDirectory(given) ? join(given, adapterConfigName) : given;
	if (!isFile(path)) {
		const message = `${mention('adapterConfig')} needs an ${adapterConfigName}, but there is no ${path}.`;
		throw new UserError('not-found', message, {path});
	}

	return path;
}
