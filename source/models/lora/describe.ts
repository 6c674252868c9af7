// What inspect, the list and the details say about an adapter. A damaged one is described as far as it can be.
import type {Checkpoint} from '../../core/checkpoint.js';
import {listSome} from '../../core/text.js';
import {unlessRefused} from '../../core/tolerate.js';
import {type LoraSettings, findSettingsFile, readLoraSettings} from './settings.js';
import {
	type AdapterTensors, adapterNamesOf, holdsBase, isLoraTensor, lastPartOf, sortAdapterTensors,
} from './tensors.js';

/** It is printed as JSON as it is. */
export type AdapterSummary = {
	rank: number | null;
	alpha: number | null;
	/** The last part of each adapted module's name, such as `q_proj`. */
	targets: string[];
	/** The recorded `base_model_name_or_path`. */
	base: string | null;
	/** Whether the checkpoint has the base's weights too. Null if only the config was read. */
	holds_base: boolean | null;
	variants: Array<'dora' | 'rslora'>;
};

/** What a merge adds to the summary. */
export type MergeSummary = {
	/** The base's path. */
	merged_into: string;
	/** What most layers' `lora_B @ lora_A` is multiplied by, `lora_scale` included. */
	scale: number;
	lora_scale: number;
	/** The share of the update that rounding to the output's dtype leaves. Null in a dry run, or if quantised. */
	update_kept: number | null;
	/** Whether the head, which the base ties to the embedding, was trained apart from it. */
	untied: boolean;
};

export function describeMerge(lora: (AdapterSummary & Partial<MergeSummary>) | undefined, dryRun = false): string[] {
	if (lora?.merged_into === undefined) {
		return [];
	}

	const {merged_into: base, scale, lora_scale: factor, update_kept: kept, untied} = lora;
	const strength = factor === 1 ? '' : `, ${factor} times the trained one`;
	return [
		`Merged ${formatAdapter({...lora, base: null})} into ${base}, at a scale of ${scale}${strength}.`,
		...typeof kept === 'number' && kept < 1 ? [`${Math.floor(kept * 100)}% of the update survives rounding.`] : [],
		...dryRun ? ['The update is measured before it is written, and refused if it is zero or mostly lost.'] : [],
		...untied ? ['The head was trained apart from the embedding, so the two are no longer tied.'] : [],
	];
}

export function summaryOf(tensors: AdapterTensors | undefined, settings: LoraSettings | undefined): AdapterSummary {
	const layers = tensors?.layers ?? [];
	const modules = settings?.target_modules ?? [];
	// A single string is a regular expression.
	const statedTargets = typeof modules === 'string'
		? [modules]
		: [...modules, ...settings?.target_parameters ?? []].map(name => lastPartOf(name));
	const isDora = settings?.use_dora ?? layers.some(({magnitude}) => magnitude);
	// The factors of fused experts are as many times as long as there are experts, so the shortest shows the rank.
	const [rank] = layers.map(({down}) => down.shape[0] ?? 0).toSorted((a, b) => a - b);
	const base = settings?.base_model_name_or_path ?? '';
	return {
		rank: settings?.r ?? rank ?? null,
		alpha: settings?.lora_alpha ?? null,
		targets: [...new Set(tensors ? layers.map(({module}) => targetName(module)) : statedTargets)].toSorted(),
		base: base === '' ? null : base,
		holds_base: tensors ? holdsBase(tensors) : null,
		variants: (['dora', 'rslora'] as const).filter(variant => variant === 'dora' ? isDora : settings?.use_rslora),
	};
}

// An entry of a Sequential is known by the name before its number, as in `to_out.0`.
const targetName = (module: string): string => /[^.]+(?:\.\d+)*$/.exec(module)?.[0] ?? module;

export function describeAdapter({weights, path}: Pick<Checkpoint, 'weights' | 'path'>): AdapterSummary | undefined {
	if (!weights.some(weight => isLoraTensor(weight))) {
		return undefined;
	}

	const names = adapterNamesOf(weights);
	const name = names.includes('default') ? 'default' : names[0];
	return summaryOf(unlessRefused(() => sortAdapterTensors(weights, path, name)), settingsAt(path, name));
}

/** Reads only the adapter's config, so it is cheap enough for every row of a listing. */
export function describeAdapterConfig(directory: string): AdapterSummary | undefined {
	const settings = settingsAt(directory);
	return settings && (settings.peft_type ?? 'LORA') === 'LORA' ? summaryOf(undefined, settings) : undefined;
}

export function formatAdapter({rank, alpha, targets, base, variants}: AdapterSummary): string {
	const kind = `${variants.includes('rslora') ? 'rs' : ''}${variants.includes('dora') ? 'DoRA' : 'LoRA'}`;
	const sizes = `${kind} rank ${rank ?? 'unknown'}, alpha ${alpha ?? 'unknown'}`;
	const withTargets = targets.length > 0 ? `${sizes}, on ${listSome(targets, 8)}` : sizes;
	return base === null ? withTargets : `${withTargets}; base ${base}`;
}

export function settingsAt(path: string, adapter?: string): LoraSettings | undefined {
	return unlessRefused(() => {
		const file = findSettingsFile(path, adapter);
		return file === undefined ? undefined : readLoraSettings(file);
	});
}
