// Reads and changes the settings of config.json. A change leaves the rest of its text as it is.
import {type FloatDtype, torchNames} from '../core/dtypes.js';
import {asRecord, formatMembers, isRecord, membersOf, parseJson, replacementFor} from '../formats/codecs/json.js';
import {type Config, configName} from '../formats/hf/config.js';

/** A setting of the language model, which a multimodal config keeps in its `text_config`. */
export const textSetting = (config: Config | undefined, key: string): unknown =>
	config?.values[key] ?? asRecord(config?.values['text_config'])[key];

/** A setting such as `eos_token_id` is one id, a list of them, or null. */
export const tokenIds = (value: unknown): number[] => [value].flat().filter(id => typeof id === 'number');

const wrapperClass = /^(?:OptimizedModule|(?:Distributed|FullySharded)?DataParallel|DeepSpeedEngine|PeftModel\w*)$/;

/** The class that `architectures` names. Undefined if that is only a wrapper, such as torch.compile's. */
export function statedClass({architectures}: Config['values']): string | undefined {
	const [first] = Array.isArray(architectures) ? architectures as unknown[] : [];
	// FSDP2's `fully_shard` gives the model a subclass with this prefix.
	const name = typeof first === 'string' ? first.replace(/^FSDP(?=[A-Z])/, '') : undefined;
	return name === undefined || wrapperClass.test(name) ? undefined : name;
}

/** The paths at which a setting is stated: at the top, in `text_config`, or both. */
export function pathsOf({values}: Config, key: string): string[][] {
	return [...key in values ? [[key]] : [], ...key in asRecord(values['text_config']) ? [['text_config', key]] : []];
}

/** Sets a setting of the language model wherever it is stated, or else in the language model's section. */
export function withTextSetting(config: Config, key: string, value: unknown): Config {
	const stated = pathsOf(config, key);
	const usualPath = isRecord(config.values['text_config']) ? ['text_config', key] : [key];
	let changed = config;
	for (const path of stated.length > 0 ? stated : [usualPath]) {
		changed = withSetting(changed, path, value);
	}

	return changed;
}

/** Sets the value at a path of keys, such as `['text_config', 'vocab_size']`. Undefined removes the key. */
export function withSetting(config: Config, path: string[], value: unknown): Config {
	const old = textAt(config.text, path);
	return withText(config, path, value === undefined ? value : replacementFor(old, value, '  '.repeat(path.length)));
}

/** Gives a setting the very text that it has in `source`, wherever that states it. */
export function withSettingOf(config: Config, key: string, source: Config): Config {
	let changed = config;
	for (const path of pathsOf(source, key)) {
		changed = withText(changed, path, textAt(source.text, path));
	}

	return changed;
}

const textAt = (text: string | undefined, [key, ...innerPath]: string[]): string | undefined =>
	text === undefined || key === undefined ? text : textAt(membersOf(text).get(key), innerPath);

function withText(config: Config, path: string[], json: string | undefined): Config {
	const text = `${withMember(config.text, path, json, '')}\n`;
	return {...config, text, values: parseJson(text, configName) as Config['values']};
}

function withMember(object: string, [key, ...innerPath]: string[], json: string | undefined, indent: string): string {
	const members = membersOf(object);
	const wasSorted = [...members.keys()].every((name, index, names) => index === 0 || names[index - 1]! < name);
	const text = innerPath.length === 0 ? json : withMember(members.get(key!) ?? '{}', innerPath, json, `${indent}  `);
	if (text === undefined) {
		members.delete(key!);
	} else {
		members.set(key!, text);
	}

	return formatMembers(wasSorted ? [...members].toSorted(([a], [b]) => a < b ? -1 : 1) : members, indent);
}

/** Transformers counts the labels in `id2label`, and has two without it. */
export const labelCount = ({values}: Config): number =>
	Number(values['num_labels'] ?? (Object.keys(asRecord(values['id2label'])).length || 2));

/** Labels of another number lose their names, and get those that transformers gives by default. */
export function withLabels(config: Config, count: number): Config {
	if (count === labelCount(config)) {
		return config;
	}

	const labels = Array.from({length: count}, (_, index) => `LABEL_${index}`);
	const uncounted = withSetting(config, ['num_labels'], undefined);
	const withNames = withSetting(uncounted, ['id2label'], Object.fromEntries(labels.entries()));
	return withSetting(withNames, ['label2id'], Object.fromEntries(labels.map((label, index) => [label, index])));
}

// The key was renamed in transformers 4.56.
const dtypeKeys = ['dtype', 'torch_dtype'];

export const statesDtype = ({values}: Config): boolean => dtypeKeys.some(key => key in values);

/** Names the model's dtype, which from_pretrained casts the weights to. */
export function withDtype(config: Config, dtype: FloatDtype): Config {
	const {values} = config;
	const name = torchNames[dtype];
	const version = values['transformers_version'];
	const isOld = typeof version === 'string' && /^4\.(?:[0-4]?\d|5[0-5])\./.test(version);
	const keys = statesDtype(config) ? dtypeKeys.filter(key => key in values) : [isOld ? 'torch_dtype' : 'dtype'];
	const stale = keys.filter(key => values[key] !== name).map(key => [key]);
	// The sections of nested models are changed only along with the whole, since they may differ from it on purpose.
	const staleSections = Object.entries(stale.length > 0 && statesDtype(config) ? values : {})
		.flatMap(([section, settings]) => isRecord(settings) && 'model_type' in settings
			? dtypeKeys.filter(key => typeof settings[key] === 'string').map(key => [section, key])
			: []);

	let changed = config;
	for (const path of [...stale, ...staleSections]) {
		changed = withSetting(changed, path, name);
	}

	return changed;
}
