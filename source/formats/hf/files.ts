// Which files of a model directory hold the weights.
import path from 'node:path';
import * as v from 'valibot';
import {incomplete} from '../../checkpoint/errors.js';
import {limits, requireWithin} from '../../checkpoint/limits.js';
import {readJson} from '../../codecs/json.js';
import {conform, named} from '../../codecs/schema.js';
import type {CheckpointBuilder} from '../reading/builder.js';
import {namedFile} from '../reading/names.js';
import {roleOf} from '../reading/side-files.js';

const stems = ['model', 'pytorch_model', 'diffusion_pytorch_model', 'adapter_model', 'pytorch_model_fsdp'];
const standardNames = ['safetensors', 'bin'].flatMap(extension => stems.flatMap(stem => [`${stem}.${extension}.index.json`, `${stem}.${extension}`]));

export const shardName = /^(.+)-(\d{5,6})-of-(\d{5,6})\.(safetensors|bin)$/;
export const optimizerName = /^optim(?:izer)?\.(?:pt|pth|bin|safetensors)$/;

export const isStandardName = (name: string): boolean => standardNames.includes(name);

/** The index or single file that transformers would load, or else any shard. */
export const standardEntry = (names: string[]): string | undefined => standardNames.find(name => names.includes(name)) ?? names.find(name => shardName.test(name));

/** The one file of a directory that could be its model, whatever a script has called it. One of several ranks' files is never that. */
export function loneEntry(names: string[]): string | undefined {
	const candidates = names.filter(name => /\.(?:pt|pth|bin|ckpt|safetensors)$/.test(name) && roleOf(name) === 'other' && !/^(?:optim|training_args|scaler|meta\.)/.test(name));
	const chosen = candidates.length === 1 ? candidates[0] : candidates.find(name => /^model\.\w+$/.test(name));
	return chosen !== undefined && /rank|shard|^consolidated\.\d/.test(chosen) ? undefined : chosen;
}

export type WeightFiles = {
	files: string[];
	/** The index, and the file in which it puts each tensor. */
	index?: {path: string; places: Map<string, string>};
};

export function listWeightFiles(builder: CheckpointBuilder, directory: string, entry: string): WeightFiles {
	const file = path.join(directory, entry);
	if (entry.endsWith('.index.json')) {
		const {weight_map: listed} = conform(v.object({weight_map: named(v.string())}), readJson(file), file);
		const paths = new Map([...new Set(listed.values())].map(name => [name, namedFile(directory, name, file)]));
		return {files: [...paths.values()].toSorted(), index: {path: file, places: new Map([...listed].map(([tensor, name]) => [tensor, paths.get(name)!]))}};
	}

	const [, stem, , total, extension] = shardName.exec(entry) ?? [];
	if (total === undefined) {
		return {files: [file]};
	}

	// The names say how many shards there are, so the index is not needed to read them. But transformers needs it.
	requireWithin(file, 'shards', Number(total), limits.worldSize);
	builder.report(incomplete(path.join(directory, `${stem}.${extension}.index.json`), 'is missing, so the save has not finished.'));
	return {files: Array.from({length: Number(total)}, (_, index) => path.join(directory, `${stem}-${String(index + 1).padStart(total.length, '0')}-of-${total}.${extension}`))};
}
