// Layers for multi-token prediction (MTP). Transformers does not load them, so a fine-tune lacks them, while a server
// that finds them in the config will look for their weights.
import {sameNumbers} from '../../core/box.js';
import {type Expression, cast} from '../../core/expression.js';
import {plural} from '../../core/text.js';
import type {OpenCheckpoint} from '../../formats/format.js';
import type {Config} from '../../formats/hf/config.js';
import {textSetting, withTextSetting} from '../config.js';
import type {Model} from '../model.js';
import {commonestFloat, isQuantisedWeight} from '../precision.js';
import {type Fit, withRepair} from './misfit.js';

const countKeys = ['num_nextn_predict_layers', 'mtp_num_hidden_layers', 'num_mtp_layers', 'num_mtp_modules'];

const promisesOf = (config: Config): string[] => countKeys.filter(key => Number(textSetting(config, key)) > 0);

/** They have names of their own, or follow the other layers, as in DeepSeek-V3. */
export function predictionLayerTest(config: Config): (name: string) => boolean {
	const depth = Number(textSetting(config, 'num_hidden_layers'));
	const count = Math.max(0, ...promisesOf(config).map(key => Number(textSetting(config, key))));
	return name => {
		const layer = Number(/^(?:model\.|language_model\.){0,2}layers\.(\d+)\./.exec(name)?.[1]);
		return /(?:^|\.)(?:mtp|nextn)[._]/.test(name) || (layer >= depth && layer < depth + count);
	};
}

export function fitPredictionLayers<Kind extends Model>(
	fit: Fit<Kind>,
	openBase: (() => OpenCheckpoint | undefined) | undefined,
): Fit<Kind> {
	const {tensors} = fit.model;
	let config = fit.model.config!;
	const promises = promisesOf(config);
	const isPredictionLayer = predictionLayerTest(config);
	if (promises.length === 0 || tensors.some(({name}) => isPredictionLayer(name))) {
		return fit;
	}

	const base = openBase?.();
	const layers = base?.weights.filter(({name}) => isPredictionLayer(name)) ?? [];
	if (base && layers.length > 0 && canJoin(layers, base.weights, tensors)) {
		const [from, to] = [commonestFloat(layers), commonestFloat(tensors)];
		const restored = layers.map(tensor => to && tensor.dtype === from ? cast(tensor, to) : tensor);
		const repair = `Restored ${plural(layers.length, 'tensor')} for multi-token prediction from ${base.path}. `
			+ 'Training did not load them.';
		return withRepair(fit, {tensors: [...tensors, ...restored], base}, repair);
	}

	for (const key of promises) {
		config = withTextSetting(config, key, 0);
	}

	const repair = `Set ${promises.join(' and ')} to 0, since the weights have no layers for multi-token prediction.`;
	return withRepair(fit, {config}, repair);
}

/** Whether the base's layers are plain, and have no size that has changed since, such as that of the vocabulary. */
function canJoin(layers: Expression[], ofBase: Expression[], trained: Expression[]): boolean {
	const shapes = new Map(trained.map(({name, shape}) => [name, shape]));
	const changed = ofBase.filter(({name, shape}) => !sameNumbers(shape, shapes.get(name) ?? shape));
	const oldSizes = new Set(changed.flatMap(({name, shape}) =>
		shape.filter((size, axis) => size !== shapes.get(name)![axis])));
	return ofBase.some(({name}) => shapes.has(name))
		&& layers.every(tensor => !isQuantisedWeight(tensor) && !tensor.shape.some(size => oldSizes.has(size)));
}
