// What a result says to people of the weights that were decoded or quantised.
import {plural} from '../../core/text.js';
import type {ModelDetails} from '../model.js';

export function describeQuantising({dequantised, quantised, still_quantised: kept, lora}: ModelDetails): string[] {
	const lines = [];
	if (dequantised) {
		const {weights, scheme, dtype} = dequantised;
		const amount = `${plural(weights, 'weight')} from ${scheme} to ${dtype}`;
		lines.push(lora?.merged_into === undefined
			? `Decoded ${amount}.`
			: `The base is quantised: decoded ${amount}, and merged into those, not into the originals.`);
	}

	if (kept !== undefined) {
		lines.push(`The adapter changes no quantised layer, so the result is still ${kept}.`);
	}

	if (quantised) {
		lines.push(`Quantised ${plural(quantised.weights, 'weight')} to ${quantised.scheme}.`);
	}

	return lines;
}
