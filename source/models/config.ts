// Reads and changes the settings of config.json. A change leaves the rest of its text as it is.
import {type FloatDtype, torchNames} from '../core/dtypes.js';
import {asRecord, formatMembers, isRecord, membersOf, parseJson} from '../formats/codecs/json.js';
import {type Config, configName} from '../formats/hf/config.js';

/** A setting of the language model, which a multimodal config keeps in its `text_config`. */
export const textSetting = (config: Config | undefined, key: string): unknown =>
	config?.values[key] ?? asRecord(config?.values['text_config'])[key];

/** Sets the value at a path of keys, such as `['text_config', 'vocab_size']`. */
export function withSetting(config: Config, path: string[], value: unknown): Config {
	const text = `${withMember(config.text, path, value, '')}\n`;
	return {...config, text, values: parseJson(text, configName) as Config['values']};
}

function withMember(objectText: string, [key, ...innerPath]: string[], value: unknown, indent: string): string {
	const members = membersOf(objectText);
	const wasSorted = [...members.keys()].every((name, index, names) => index === 0 || names[index - 1]! < name);
	const isLast = innerPath.length === 0;
	const section = members.get(key!) ?? '{}';
	members.set(key!, isLast ? JSON.stringify(value) : withMember(section, innerPath, value, `${indent}  `));
	return formatMembers(wasSorted ? [...members].toSorted(([a], [b]) => a < b ? -1 : 1) : members, indent);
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
