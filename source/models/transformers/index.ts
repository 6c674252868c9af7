// The way in to the families of transformers. The table is large, so it is loaded only here, when a config needs it.
import type {Config} from '../../formats/hf/config.js';
import type {Identity} from './identify.js';

export type {Family} from './family.js';
export type {Identity} from './identify.js';

/** The class that a config describes. The weights' `names` decide where the config does not say. */
export async function identifyFamily(config: Config | undefined, names: string[]): Promise<Identity | undefined> {
	if (config?.family === undefined) {
		return undefined;
	}

	const {identifyClass} = await import('./identify.js');
	return identifyClass(config.family, config.values, names);
}
