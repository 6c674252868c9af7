import {quote} from 'shlex';
import {printable} from '../../core/text.js';
import {defaultJobs, defaultMemoryFloor} from './option-values.js';

/** The app's own options, which it hands on to its jobs. */
export type JobOptions = {jobs: number; maxRate?: number; memoryFloor: number; allowLarge: boolean; offRoot: boolean};

type Writer = {destination: string; overwrite?: boolean; slurm?: boolean};

/** The options that `export` and `average` share. */
export type ModelRequest = {
	dtype?: string;
	raw?: boolean;
	config?: string;
	deriveConfig?: boolean;
	to?: string;
	mergeLora?: boolean;
	adapterOnly?: boolean;
	base?: string;
	loraAlpha?: string;
	stripPrefix?: string;
};

export type ExportRequest = Writer & ModelRequest & {source: string; maxShardSize?: string};
export type ReshardRequest = Writer & {
	source: string;
	worldSize?: number;
	toSharded?: boolean;
	dropOptimizer?: boolean;
};
export type AverageRequest = Writer & ModelRequest & {
	sources: string[];
	method?: string;
	alpha?: number;
	weights?: number[];
};

// Every path here is absolute, so none can be taken for an option.

export function exportArguments(request: ExportRequest, options: JobOptions): string[] {
	const own = flags({'max-shard-size': request.maxShardSize});
	const {source, destination} = request;
	return ['export', source, destination, ...modelFlags(request), ...own, ...writeFlags(request, options)];
}

export function reshardArguments(request: ReshardRequest, options: JobOptions): string[] {
	const {source, destination, worldSize, toSharded, dropOptimizer} = request;
	const own = flags({'world-size': worldSize, to: toSharded && 'sharded', 'drop-optimizer': dropOptimizer});
	return ['reshard', source, destination, ...own, ...writeFlags(request, options)];
}

export function averageArguments(request: AverageRequest, options: JobOptions): string[] {
	const {sources, destination, method, alpha, weights} = request;
	const own = flags({output: destination, method, alpha, weights: weights?.join(',')});
	return ['average', '--checkpoints', ...sources, ...own, ...modelFlags(request), ...writeFlags(request, options)];
}

/** `yes` confirms that a pin is to be released even if it is the only copy. */
export function pinArguments(
	{source, undo, yes}: {source: string; undo?: boolean; yes?: boolean},
	options: JobOptions & {keptDir?: string},
): string[] {
	return readerArguments(['pin', source, ...flags({undo, yes, 'kept-dir': options.keptDir})], options);
}

/** Without `yes`, the command only says what it would delete. */
export function deleteArguments(
	{root, names, yes}: {root: string; names: string[]; yes?: boolean},
	options: JobOptions & {stallAfter: number},
): string[] {
	const only = names.flatMap(name => ['--only', name]);
	return readerArguments(['prune', root, ...only, ...flags({yes, 'stall-after': options.stallAfter})], options);
}

/** Adds the limits on reading, which every job takes. */
export function readerArguments(words: string[], {jobs, maxRate}: JobOptions): string[] {
	return [...words, ...flags({jobs: jobs !== defaultJobs() && jobs, 'max-rate': maxRate})];
}

/** A line that a shell turns back into these arguments, and that is safe to print. */
export function formatCommandLine(words: string[]): string {
	return ['ckptop', ...words].map(word => quoteWord(word)).join(' ');
}

function quoteWord(word: string): string {
	if (printable(word) === word) {
		return quote(word);
	}

	// Plain quotes would have to hold the control characters themselves.
	const escaped = [...word].map(character => escapeForDollarQuotes(character));
	return `$'${escaped.join('')}'`;
}

function escapeForDollarQuotes(character: string): string {
	if (printable(character) === character) {
		return character.replace(/['\\]/, String.raw`\$&`);
	}

	const bytes = [...new TextEncoder().encode(character)];
	return bytes.map(byte => `\\${byte.toString(8).padStart(3, '0')}`).join('');
}

function modelFlags(request: ModelRequest): string[] {
	const {dtype, raw, config, to, base} = request;
	return flags({
		dtype,
		raw,
		config,
		'derive-config': request.deriveConfig,
		to,
		'merge-lora': request.mergeLora,
		'adapter-only': request.adapterOnly,
		base,
		'lora-alpha': request.loraAlpha,
		'strip-prefix': request.stripPrefix,
	});
}

function writeFlags({overwrite, slurm}: Writer, options: JobOptions): string[] {
	const {memoryFloor, allowLarge, offRoot} = options;
	const guards = flags({
		'memory-floor': memoryFloor !== defaultMemoryFloor && memoryFloor,
		'allow-large': allowLarge,
		'off-root': offRoot,
	});
	return [...flags({overwrite, slurm}), ...readerArguments([], options), ...guards];
}

function flags(values: Record<string, string | number | boolean | undefined>): string[] {
	return Object.entries(values).flatMap(([name, value]) => {
		if (value === undefined || value === false) {
			return [];
		}

		return value === true ? [`--${name}`] : [`--${name}`, String(value)];
	});
}
