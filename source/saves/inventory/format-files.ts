// The files in one directory that hold a format's tensors, or its index of them.
import {unlessDamaged} from '../../core/errors.js';
import {asRecord, readJson} from '../../formats/codecs/json.js';
import {basename, join} from '../../storage/location.js';
import {stateFilesIn} from '../../formats/energon/files.js';
import {chooseWeights} from '../../formats/hf/choose-weights.js';
import {indexName, indexOfShard, loneEntry, shardName, standardEntry} from '../../formats/hf/files.js';
import {parseSaveName} from '../names.js';
import type {FileRole, FileRule} from '../trainer.js';

export type FormatLayout = {
	/** Matches a file that shows the format is there. Its other files have names that anyone might use. */
	signature: RegExp;
	files: FileRule[];
	markers?: string[];
	/** Roles by relative name, for a format that has folders. */
	nestedFiles?: FileRule[];
	/** Finds the files that are known by an index, and not by their names. */
	indexedFiles?: (directory: string, names: string[]) => Array<[name: string, role: FileRole]>;
};

const layouts: FormatLayout[] = [
	{
		signature: /^(?:weights_rank\d+\.safetensors|optimizer_rank\d+\.pt|manifest\.json)$/,
		files: [],
		markers: ['manifest.json'],
		indexedFiles: shardedFiles,
	},
	{
		signature: /^(?:model|optim|extra_state)_world_size_\d+_rank_\d+\.pt$/,
		files: [
			[/^(?:model_world_size_\d+_rank_\d+\.pt|fsdp_config\.json)$/, 'weights'],
			[/^optim_world_size_\d+_rank_\d+\.pt$/, 'optimizer'],
			[/^extra_state_world_size_\d+_rank_\d+\.pt$/, 'scheduler'],
		],
	},
	{
		signature: /^(?:(?:bf16_)?zero_pp_rank_\d+_?)?mp_rank_\d+_(?:model|optim)_states\.pt$/,
		files: [
			[/^(?:zero_pp_rank_\d+_)?mp_rank_\d+_model_states\.pt$/, 'weights'],
			[/^(?:layer_\d+(?:-model_\d+)?-|(?:layer_\d+_)?expert_\d+_mp_rank_\d+_)model_states\.pt$/, 'weights'],
			[/^(?:(?:bf16_)?zero_pp_rank_\d+_?|expp_rank_\d+_)?mp_rank_\d+_optim_states\.pt$/, 'optimizer'],
		],
		nestedFiles: [
			[/^zero\/[^/]+\/fp32\.pt$/, 'weights'],
			[/^zero\/(?:optimizer_state|[^/]+\/(?:exp_avg|exp_avg_sq|step|momentum_buffer))\.pt$/, 'optimizer'],
		],
	},
	{
		signature: /^(?:__\d+_\d+\.distcp|shard-\d+-model-\d+-of-\d+\.safetensors)$/,
		files: [[/^(?:__\d+_\d+\.distcp|shard-\d+-model-\d+-of-\d+\.safetensors|(?:__\d+)?\.metadata)$/, 'weights']],
		markers: ['.metadata'],
		indexedFiles: megatronFiles,
	},
	{
		signature: /^sharding_meta\.json$/,
		files: [[/^sharding_meta\.json$/, 'weights']],
		nestedFiles: [
			[/^rank_\d+\/model\.safetensors$/, 'weights'],
			[/^rank_\d+\/optimizer\.safetensors$/, 'optimizer'],
			[/^rank_\d+\/training_state\.json$/, 'trainer-state'],
		],
		markers: ['sharding_meta.json'],
	},
];

export type FormatFiles = {roles: Map<string, FileRole>; nestedFiles: FileRule[]; markers: string[]};

export const roleBy = (rules: FileRule[], name: string): FileRole | undefined =>
	rules.find(([pattern]) => pattern.test(name))?.[1];

/** A directory has one format, and one set of weights. `others` are the names that no trainer's rule matches. */
export function findFormatFiles(directory: string, names: string[], others: string[]): FormatFiles {
	for (const layout of layouts.filter(({signature}) => names.some(name => signature.test(name)))) {
		const roles = new Map(layout.indexedFiles?.(directory, names));
		for (const name of names) {
			const role = roleBy(layout.files, name);
			if (role) {
				roles.set(name, role);
			}
		}

		if (roles.size > 0) {
			return {roles, nestedFiles: layout.nestedFiles ?? [], markers: layout.markers ?? []};
		}
	}

	const hasStandardName = standardEntry(others) !== undefined;
	const states = hasStandardName ? [] : stateFilesIn(others, directory).map(file => basename(file));
	const weights = weightFiles(directory, others.filter(name => !states.includes(name)));
	const roles = new Map<string, FileRole>([
		...weights.map(name => [name, 'weights'] as const),
		...states.map(name => [name, 'dataloader'] as const),
	]);
	return {roles, nestedFiles: [], markers: []};
}

function shardedFiles(directory: string, names: string[]): Array<[string, FileRole]> {
	const manifest = asRecord(unlessDamaged(() => readJson(join(directory, 'manifest.json'))));
	const isListed = manifest['format'] === 'sharded';
	// Until the manifest is written, the usual names stand in for it.
	const listed = (key: string, usual: RegExp): string[] =>
		isListed ? Object.keys(asRecord(manifest[key])) : names.filter(name => usual.test(name));
	const weights = listed('files', /^weights_rank\d+\.safetensors$/);
	const optimizer = listed('optimizer_files', /^optimizer_rank\d+\.pt$/);
	if (weights.length + optimizer.length === 0) {
		return [];
	}

	return [
		...['manifest.json', ...weights].map((name): [string, FileRole] => [name, 'weights']),
		...optimizer.map((name): [string, FileRole] => [name, 'optimizer']),
	];
}

/** Megatron adds two files to each DCP directory, also under another trainer such as verl. */
function megatronFiles(directory: string, names: string[]): Array<[string, FileRole]> {
	const backends = names.includes('metadata.json') && unlessDamaged(() => readJson(join(directory, 'metadata.json')));
	const isMegatrons = 'sharded_backend' in asRecord(backends) || names.includes('common.pt');
	return isMegatrons ? [['metadata.json', 'trainer-state'], ['common.pt', 'trainer-state']] : [];
}

const usualName = /(?:^|_)(?:model|weights|ckpt|checkpoint)\./;

/** The files of the one set of weights that transformers would load from a model directory. */
function weightFiles(directory: string, names: string[]): string[] {
	const entry = unlessDamaged(() => chooseWeights(directory, names, {}).entry);
	if (entry === undefined) {
		return [];
	}

	// Any directory may hold one .pt file, such as results_step_5/predictions.pt.
	if (entry === loneEntry(names) && !usualName.test(entry) && !parseSaveName(basename(directory)).isExact) {
		return [];
	}

	const shards = names.filter(name => shardName.test(name));
	const shardsOf = (index: string): string[] => shards.filter(name => indexOfShard(name) === index);
	if (indexName.test(entry)) {
		return [entry, ...shardsListedIn(join(directory, entry)) ?? shardsOf(entry)];
	}

	if (shardName.test(entry)) {
		return shardsOf(indexOfShard(entry));
	}

	// Saving a model as one file removes the shards of an earlier save, but not their index.
	const staleIndex = `${entry}.index.json`;
	return shardsOf(staleIndex).length === 0 ? [entry, staleIndex] : [entry];
}

function shardsListedIn(index: string): string[] | undefined {
	const {weight_map: places} = asRecord(unlessDamaged(() => readJson(index)));
	const shards = new Set(Object.values(asRecord(places)).filter(name => typeof name === 'string'));
	return shards.size > 0 ? [...shards] : undefined;
}
