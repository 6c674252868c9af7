// By default Megatron saves one tensor for all layers: `decoder.layers.NAME`, whose first axis is the layer.
import {indices} from '../../../core/box.js';
import {UserError} from '../../../core/errors.js';
import {type Expression, named} from '../../../core/expression.js';
import {select, stack} from '../../../core/views.js';
import {groupBy} from '../../../core/collections.js';
import {formatShape} from '../../../core/text.js';
import {layerPrefix} from './rules.js';

const numberedLayer = /^decoder\.layers\.\d+\./;

/** Gives each layer its own tensors, `decoder.layers.I.NAME`, unless it has them already. */
export function unstackLayers(tensors: Expression[], layers: number): Expression[] {
	return tensors.flatMap(tensor => {
		const {name, shape} = tensor;
		if (!name.startsWith(layerPrefix) || numberedLayer.test(name)) {
			return [tensor];
		}

		if (shape[0] !== layers) {
			const message = `${name} is ${formatShape(shape)}, with a first axis for the layers, `
				+ `but config.json has num_hidden_layers ${layers}.`;
			throw new UserError('config-mismatch', message, {setting: 'num_hidden_layers', tensor: name});
		}

		return indices(layers)
			.map(layer => named(select(tensor, 0, layer), name.replace(layerPrefix, `${layerPrefix}${layer}.`)));
	});
}

/** The inverse. Every layer must have the same weights, and the layers must come in order. */
export function stackLayers(tensors: Expression[]): Expression[] {
	const byName = groupBy(tensors, ({name}) => name.replace(numberedLayer, layerPrefix));
	return [...byName].map(([name, alike]) => name.startsWith(layerPrefix) ? named(stack(alike, 0), name) : alike[0]!);
}
