import pMap from 'p-map';
import {getOrInsert} from '../../core/collections.js';
import type {Control} from '../../engine/control.js';
import type {OpenCheckpoint} from '../../formats/format.js';
import type {EqualityTest, Model} from '../model.js';
import {type LoraOptions, openAdapter} from './adapter.js';
import {openBase} from './base.js';
import {adapterModel} from './extract.js';
import {type MergeOptions, mergedModel} from './merge/model.js';

/** Each checkpoint's merged model, or its adapter alone. Undefined where the options ask for neither. */
export async function applyAdapters(
	checkpoints: OpenCheckpoint[],
	options: LoraOptions & MergeOptions & {stripPrefix?: string},
	reading: {areEqual: EqualityTest; control: Control},
): Promise<Array<Model | undefined>> {
	const {mergeLora, adapterOnly, loraBases} = options;
	const areAllAdapters = mergeLora === true || adapterOnly === true;
	// The adapters of an average share their base, whose checksums are then checked once.
	const bases = new Map<string, OpenCheckpoint>();
	const context = {
		...options, ...reading, openBase: (path: string) => getOrInsert(bases, path, () => openBase(path)),
	};
	const adapters = checkpoints.map(checkpoint =>
		areAllAdapters || loraBases?.has(checkpoint) ? openAdapter(checkpoint, options) : undefined);
	const modelOf = adapterOnly ? adapterModel : mergedModel;
	// One at a time, since confirming a tie takes all the workers.
	return pMap(adapters, async (adapter, index) => {
		const base = loraBases?.get(checkpoints[index]!) ?? options.base;
		return adapter && modelOf(adapter, {...context, base});
	}, {concurrency: 1});
}
