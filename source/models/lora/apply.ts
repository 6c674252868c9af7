import {getOrInsert} from '../../core/collections.js';
import type {OpenCheckpoint} from '../../formats/format.js';
import type {EqualityTest, Model} from '../model.js';
import {adapterModel} from './adapter-model.js';
import {openBase} from './base.js';
import {mergedModel} from './merge/model.js';
import {openAdapter} from './adapter.js';
import type {LoraOptions} from './options.js';

/** Each checkpoint's merged model, or its adapter alone. Undefined if the options ask for neither. */
export async function applyAdapters(
	checkpoints: OpenCheckpoint[],
	options: LoraOptions & {config?: string; stripPrefix?: string},
	areEqual: EqualityTest,
): Promise<Model[] | undefined> {
	if (!options.mergeLora && !options.adapterOnly) {
		return undefined;
	}

	// The adapters of an average share their base, whose checksums are then checked once.
	const bases = new Map<string, OpenCheckpoint>();
	const context = {...options, areEqual, openBase: (path: string) => getOrInsert(bases, path, () => openBase(path))};
	const adapters = checkpoints.map(checkpoint => openAdapter(checkpoint, options));
	const models: Model[] = [];
	for (const adapter of adapters) {
		// eslint-disable-next-line no-await-in-loop -- Confirming a tie takes all the workers.
		models.push(await (options.mergeLora ? mergedModel(adapter, context) : adapterModel(adapter, options)));
	}

	return models;
}
