import {UserError} from '../../core/errors.js';
import {mention} from '../../core/mentions.js';
import type {OpenCheckpoint} from '../../formats/format.js';
import type {LoraOptions} from './adapter.js';
import {settingsAt} from './describe.js';
import {type LoraSettings, scaleOf, statedRank} from './settings.js';
import {adapterNamesOf, isLoraTensor} from './tensors.js';

/** For an average of adapters that are not merged. It refuses those that peft would scale differently. */
export function adapterAverageWarnings(checkpoints: OpenCheckpoint[], options: LoraOptions): string[] {
	const adapters = checkpoints.filter(({weights}) => weights.some(weight => isLoraTensor(weight)));
	if (options.mergeLora === true || adapters.length === 0) {
		return [];
	}

	const recorded = adapters.flatMap(({path, weights}) =>
		settingsAt(path, options.adapter ?? adapterNamesOf(weights)[0]) ?? []);
	const modules = adapters[0]!.weights
		.filter(({name}) => /\.lora_(?:embedding_)?A\b/.test(name))
		.map(({name}) => name.replace(/^.*?base_(?:model\.){2}/, '').replace(/(?:\.base_layer)*\.lora_.*/, ''));
	const parameters = recorded.flatMap(settings => settings.target_parameters ?? []).map(name => `model.${name}`);
	for (const other of recorded.slice(1)) {
		requireSameScale(recorded[0]!, other, [...modules, ...parameters]);
	}

	const warnings = [
		'This averages lora_A and lora_B each by itself, and the product of their means is not the mean of the '
		+ `adapters' updates. ${mention('mergeLora')} averages the merged models exactly.`,
	];
	if (recorded.length < adapters.length && options.loraAlpha === undefined) {
		warnings.push('Not every input records its lora_alpha, so ckptop cannot tell whether their scales agree.');
	}

	return warnings;
}

function requireSameScale(first: LoraSettings, other: LoraSettings, keys: string[]): void {
	for (const key of keys) {
		const [a, b] = [first, other].map(settings => scaleOf(settings, key, statedRank(settings, key) ?? 1));
		if (a !== b && a !== undefined && b !== undefined) {
			const [shownA, shownB] = [a, b].map(scale => Number(scale.toPrecision(6)));
			const fact = `${first.path} scales ${key} by ${shownA}, but ${other.path} by ${shownB}`;
			const message = `${fact} (lora_alpha, r and use_rslora set that), so their factors cannot be averaged. `
				+ `${mention('mergeLora')} averages the merged models.`;
			throw new UserError('different-scales', message, {paths: [first.path, other.path], module: key});
		}
	}
}
