// The names that transformers, diffusers, PEFT and accelerate give to the files of a model's weights.
import {groupBy} from '../../core/collections.js';
import {compareNaturally} from '../../core/text.js';

/** In order of preference. The last is a copy of the model that the Trainer saves under FSDP. */
const stems = ['model', 'pytorch_model', 'diffusion_pytorch_model', 'adapter_model', 'pytorch_model_fsdp'];

const stem = `(?<stem>${stems.join('|')})`;
const variant = String.raw`(?:\.(?<variant>[\w-]+))?`;
const extension = '(?<extension>safetensors|bin)';
const patterns = [
	new RegExp(String.raw`^${stem}${variant}\.${extension}$`),
	new RegExp(String.raw`^${stem}\.${extension}\.index${variant}\.json$`),
	// Older releases of diffusers put the variant before `index`.
	new RegExp(String.raw`^${stem}\.${extension}${variant}\.index\.json$`),
];

/** `model-00001-of-00003.safetensors`. A variant is part of the first group, as in `model.fp16`. */
export const shardName = /^(.+)-(\d{5,6})-of-(\d{5,6})\.(safetensors|bin)$/;
export const optimizerName = /^optim(?:izer)?\.(?:pt|pth|bin|safetensors)$/;
export const indexName = /\.index(?:\.[\w-]+)?\.json$/;

/** One complete set of a model's weights. `entry` is the file that a library opens first: the only one, or an index. */
export type WeightSet = {entry: string; stem: string; extension: string; variant?: string};

function parseEntry(name: string): WeightSet | undefined {
	const groups = shardName.test(name) ? undefined : patterns.map(pattern => pattern.exec(name)?.groups).find(Boolean);
	return groups && {entry: name, stem: groups['stem']!, extension: groups['extension']!, variant: groups['variant']};
}

/** Whether a name is that of a single weights file or an index. */
export const isStandardName = (name: string): boolean => parseEntry(name) !== undefined;

/** The index that would list a shard. */
export function indexOfShard(name: string): string {
	const match = shardName.exec(name);
	const [prefix, type] = [match?.[1], match?.[4]];
	const set = parseEntry(`${prefix}.${type}`);
	if (set?.variant === undefined) {
		return `${prefix}.${type}.index.json`;
	}

	return `${set.stem}.${type}.index.${set.variant}.json`;
}

/** The sets of weights among a directory's entries. The first is the one that `from_pretrained` loads. */
export function listWeightSets(names: string[]): WeightSet[] {
	return names.flatMap(name => parseEntry(name) ?? []).toSorted((a, b) => {
		const [left, right] = [sortKey(a), sortKey(b)];
		return left.map((value, index) => value - right[index]!).find(difference => difference !== 0) ?? 0;
	});
}

function sortKey(set: WeightSet): number[] {
	// Transformers looks for the single file before the index, and diffusers for the index first.
	const isTriedSecond = indexName.test(set.entry) !== (set.stem === 'diffusion_pytorch_model');
	return [set.variant !== undefined, stems.indexOf(set.stem), set.extension === 'bin', isTriedSecond].map(Number);
}

/** The file that `from_pretrained` would open first. Failing that, any shard, whose index has yet to be written. */
export function standardEntry(names: string[]): string | undefined {
	return listWeightSets(names)[0]?.entry ?? names.find(name => shardName.test(name));
}

const tensorFile = /\.(?:pt|pth|bin|ckpt|safetensors)$/;
const trainingStateFile = /^(?:optim|training_args|scaler|meta\.)|scheduler|(?<![a-z])rng|^random_states/;
const dataloaderFile = /^data(?:_\d+)?\.pt$|^sampler|^dl_state_dict|data_?loader|energon/;
export const emaFile = /^(?:ema(?:_model)?|model_ema)\.(?:pt|pth|bin|safetensors)$/;
const oneRanksFile = /rank|shard|^consolidated\.\d/;

/** The only file of a directory that could be its model, whatever it is called. Of one for each rank, the first. */
export function loneEntry(names: string[]): string | undefined {
	const candidates = names
		.filter(name => tensorFile.test(name))
		.filter(name => ![trainingStateFile, dataloaderFile, emaFile].some(pattern => pattern.test(name)));
	const [[firstRank, laterRanks] = []] = groupRankFiles(candidates);
	if (laterRanks?.length === candidates.length - 1 && !firstRank!.endsWith('.safetensors')) {
		return firstRank;
	}

	const chosen = candidates.length === 1 ? candidates[0] : candidates.find(name => /^model\.\w+$/.test(name));
	return chosen === undefined || oneRanksFile.test(chosen) ? undefined : chosen;
}

export const rankInName = /[-_.]rank[-_]?(\d+)/;

export const withoutRank = (name: string): string => name.replace(rankInName, '');

/** Finds the files whose names differ only in the rank. It maps the lowest rank's to the others, in order. */
export function groupRankFiles(names: string[]): Map<string, string[]> {
	const families = [...groupBy(names.filter(name => rankInName.test(name)), name => withoutRank(name)).values()];
	return new Map(families.filter(family => family.length > 1).map(family => {
		const [first, ...others] = family.toSorted(compareNaturally);
		return [first!, others];
	}));
}
