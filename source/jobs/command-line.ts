import {quote} from 'shlex';
import {printable} from '../text/format.js';
import {defaultJobs, defaultMemoryFloor} from './option-values.js';

/** The app's own options, which it hands on to its jobs. */
export type JobOptions = {jobs: number; maxRate?: number; memoryFloor: number; allowLarge: boolean; offRoot: boolean};

type Writer = {destination: string; overwrite?: boolean; slurm?: boolean};

export type ExportRequest = Writer & {source: string; dtype?: string; raw?: boolean; config?: string; maxShardSize?: string};
export type ReshardRequest = Writer & {source: string; worldSize?: number; toSharded?: boolean; dropOptimizer?: boolean};
export type AverageRequest = Writer & {sources: string[]; dtype?: string; method?: string; alpha?: number; weights?: number[]; raw?: boolean; config?: string};

// Every path here is absolute, so none can be taken for an option.

export function exportArguments({source, dtype, raw, config, maxShardSize, ...writer}: ExportRequest, limits: JobOptions): string[] {
	return ['export', source, writer.destination, ...flags({
		dtype, raw, config, 'max-shard-size': maxShardSize,
	}), ...writeFlags(writer, limits)];
}

export function reshardArguments({source, worldSize, toSharded, dropOptimizer, ...writer}: ReshardRequest, limits: JobOptions): string[] {
	return ['reshard', source, writer.destination, ...flags({'world-size': worldSize, to: toSharded && 'sharded', 'drop-optimizer': dropOptimizer}), ...writeFlags(writer, limits)];
}

export function averageArguments({sources, dtype, method, alpha, weights, raw, config, ...writer}: AverageRequest, limits: JobOptions): string[] {
	const options = flags({
		output: writer.destination, dtype, method, alpha, weights: weights?.join(','), raw, config,
	});
	return ['average', '--checkpoints', ...sources, ...options, ...writeFlags(writer, limits)];
}

/** The commands that only read: verify, diff, pin and prune. */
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
	const escaped = [...word].map(character => printable(character) === character
		? character.replace(/['\\]/, String.raw`\$&`)
		: [...new TextEncoder().encode(character)].map(byte => `\\${byte.toString(8).padStart(3, '0')}`).join(''));
	return `$'${escaped.join('')}'`;
}

function writeFlags({overwrite, slurm}: Writer, limits: JobOptions): string[] {
	const {memoryFloor, allowLarge, offRoot} = limits;
	const guards = flags({'memory-floor': memoryFloor !== defaultMemoryFloor && memoryFloor, 'allow-large': allowLarge, 'off-root': offRoot});
	return [...flags({overwrite, slurm}), ...readerArguments([], limits), ...guards];
}

function flags(values: Record<string, string | number | boolean | undefined>): string[] {
	return Object.entries(values).flatMap(([name, value]) => {
		if (value === undefined || value === false) {
			return [];
		}

		return value === true ? [`--${name}`] : [`--${name}`, String(value)];
	});
}
