import {UserError} from '../../core/errors.js';
import {mention} from '../../core/mentions.js';
import type {OpenCheckpoint} from '../../formats/format.js';
import {requireConvertible} from '../../saves/open.js';
import {isDirectory, namesIn} from '../../storage/files.js';
import {basename, dirname, join} from '../../storage/location.js';
import {stripPrefix} from '../mapping/prefix.js';
import {adapterBehindValueHead, valueHeadBeside} from './beside.js';
import {type DiffusersLora, readDiffusersLora, settingsOfComponent} from './diffusers.js';
import {
	type LoraSettings, findSettingsFile, givenSettingsFile, readLoraSettings, requireLora, verlRecordName,
} from './settings.js';
import {type AdapterTensors, adapterNamesOf, isLoraTensor, matchLayer, sortAdapterTensors} from './tensors.js';

export type LoraOptions = {
	mergeLora?: boolean;
	adapterOnly?: boolean;
	/** The base model's location. */
	base?: string;
	/** Where only some inputs are adapters: those that are to be merged, each with its base if that is known. */
	loraBases?: Map<OpenCheckpoint, string | undefined>;
	/** Replaces the recorded alpha, if there is one. */
	loraAlpha?: number;
	/** Multiplies the update in a merge. */
	loraScale?: number;
	/** Which adapter to take from a state dict that has several. */
	adapter?: string;
	/** An adapter_config.json, for a training state that has none. */
	adapterConfig?: string;
};

export type Adapter = {
	checkpoint: OpenCheckpoint;
	tensors: AdapterTensors;
	settings: LoraSettings;
	/** The part of a pipeline of diffusers that it adapts, such as `unet`. */
	component?: string;
	warnings: string[];
};

/** A checkpoint's adapter with its settings, in which alpha is always known. */
export function openAdapter(checkpoint: OpenCheckpoint, options: LoraOptions & {stripPrefix?: string}): Adapter {
	const {weights: stored, path} = requireConvertible(checkpoint);
	const behind = adapterBehindValueHead(checkpoint);
	if (behind) {
		return openAdapter(behind, options);
	}

	const lora = readDiffusersLora(checkpoint);
	const component = lora && chooseComponent(lora, options.stripPrefix);
	const prefix = component === undefined ? options.stripPrefix : `${component}.`;
	const {model} = stripPrefix({tensors: stored, warnings: checkpoint.warnings}, prefix);
	const weights = model.tensors;
	const names = adapterNamesOf(weights);
	const name = options.adapter ?? names[0];
	const {adapterConfig: given} = options;
	const file = given === undefined ? findSettingsFile(path, name) : givenSettingsFile(given);
	const inHeader = lora && component !== undefined
		? settingsOfComponent(lora, component, weights.filter(each => matchLayer(each.name)?.part === 'down'))
		: undefined;
	const recorded = file === undefined ? inHeader ?? {unknown: []} : readLoraSettings(file);
	requireLora(recorded);
	if (!weights.some(weight => isLoraTensor(weight))) {
		throw notAnAdapter(path);
	}

	const tensors = sortAdapterTensors(weights, path, options.adapter);
	tensors.outside.push(...valueHeadBeside(checkpoint));
	if (names.length === 0 && options.adapter !== undefined && ![basename(path), 'default'].includes(options.adapter)) {
		const message = `${path} holds one adapter, which has no name. peft saves ${options.adapter} in a folder of `
			+ `that name: give that folder, without ${mention('adapter')}.`;
		throw new UserError('unknown-adapter', message, {path, adapters: []});
	}

	// The config at the top of a save is the default adapter's, whichever one was picked.
	const isAnothers = names.length > 1 && name !== 'default' && options.adapterConfig === undefined
		&& file !== undefined && basename(dirname(file)) !== name;
	const {settings, warnings} = withAlpha(isAnothers ? {unknown: []} : recorded, path, options.loraAlpha);
	return {checkpoint, tensors, settings, component, warnings: [...model.warnings, ...warnings]};
}

function chooseComponent({path, components}: DiffusersLora, prefix: string | undefined): string | undefined {
	if (prefix === undefined && components.length > 1) {
		const message = `${path} holds adapters for ${components.join(' and ')}, which are separate models. `
			+ `Take one at a time, as with ${mention('stripPrefix', `${components[0]}.`)}`;
		throw new UserError('ambiguous-prefix', message, {path, prefixes: components.map(each => `${each}.`)});
	}

	return components.find(each => prefix === undefined || prefix.replace(/\.$/, '') === each);
}

function withAlpha(recorded: LoraSettings, path: string, given?: number): Pick<Adapter, 'settings' | 'warnings'> {
	const stated = recorded.lora_alpha ?? undefined;
	const alpha = given ?? stated;
	if (alpha === undefined) {
		const message = `${recorded.path ?? path} does not record lora_alpha, which scales the adapter. `
			+ `Give the value that it was trained with as ${mention('loraAlpha')}, `
			+ `or its config as ${mention('adapterConfig')}.`;
		throw new UserError('unknown-alpha', message, {path});
	}

	const warnings: string[] = [];
	if (stated !== undefined && alpha !== stated) {
		warnings.push(`${mention('loraAlpha', alpha)} replaces the ${stated} that ${recorded.path} records.`);
	}

	if (recorded.path === undefined) {
		const advice = 'If it was trained with use_rslora or an alpha_pattern, '
			+ `give its config with ${mention('adapterConfig')}.`;
		warnings.push(`Without an adapter_config.json, each layer is scaled by ${alpha} / its rank. ${advice}`);
	}

	return {settings: {...recorded, lora_alpha: alpha}, warnings};
}

export const hasPeftConfig = ({path}: LoraSettings): boolean =>
	path !== undefined && basename(path) !== verlRecordName && !basename(path).startsWith('pytorch_lora_weights.');

function notAnAdapter(path: string): UserError {
	const file = isDirectory(path) ? namesIn(path).find(name => name.startsWith('adapter_model.')) : undefined;
	const message = file === undefined
		? `${path} holds no LoRA adapter: none of its tensors is a lora_A or a lora_B.`
		: `${path} holds both a model and an adapter, and the model may be merged already. `
			+ `If it is not, give ${join(path, file)} as the source, with ${mention('base', path)}`;
	return new UserError('not-an-adapter', message, {path});
}
