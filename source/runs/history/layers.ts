import {hasFloatDtype} from '../ledger/statistics.js';
import {compareNaturally} from '../../core/text.js';
import type {Sample} from './samples.js';
import type {History} from './schema.js';

/** `model.layers.3` for `model.layers.3.mlp.up_proj.weight`, and the module's name for a tensor outside any block. */
function layerOf(tensor: string): string {
	return /^(?:.*?\.)??\d+(?=\.)/.exec(tensor)?.[0] ?? tensor.replace(/\.(?:weight|bias)$/, '');
}

/** The norm of each layer and of each of its tensors, in each save. */
export function layersOf(samples: Sample[]): History['layers'] {
	const namesByLayer = new Map<string, Set<string>>();
	for (const {statistics = {}} of samples) {
		for (const name of Object.keys(statistics).filter(name => hasFloatDtype(statistics[name]!))) {
			namesByLayer.set(layerOf(name), (namesByLayer.get(layerOf(name)) ?? new Set<string>()).add(name));
		}
	}

	const describe = (name: string, tensors: string[]) => {
		const norms = samples.map(sample => jointNorm(sample, tensors));
		return {name, norms, changes: changesPerStep(samples, norms)};
	};

	return [...namesByLayer.keys()].toSorted(compareNaturally).map(layer => {
		const tensors = [...namesByLayer.get(layer)!].toSorted(compareNaturally);
		return {...describe(layer, tensors), tensors: tensors.map(tensor => describe(tensor, [tensor]))};
	});
}

function jointNorm({statistics}: Sample, tensors: string[]): number | null {
	const parts = tensors.flatMap(tensor => statistics?.[tensor] ?? []);
	const norm = Math.hypot(...parts.map(({norm, nan}) => nan > 0 ? Number.NaN : norm ?? Number.NaN));
	return parts.length > 0 && Number.isFinite(norm) ? norm : null;
}

function changesPerStep(samples: Sample[], norms: Array<number | null>): Array<number | null> {
	let before: {step: number; norm: number} | undefined;
	return norms.map((norm, index) => {
		const {step} = samples[index]!;
		if (norm === null) {
			return null;
		}

		// A tensor that stays at zero has not changed, although the quotient is NaN.
		const relative = norm === before?.norm ? 0 : (norm / (before?.norm ?? Number.NaN)) - 1;
		const change = relative / (step - (before?.step ?? 0));
		before = {step, norm};
		return Number.isFinite(change) ? change : null;
	});
}
