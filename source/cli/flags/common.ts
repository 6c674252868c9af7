import process from 'node:process';
import {type Command, InvalidArgumentError, Option} from 'commander';
import {
	defaultJobs, defaultMemoryFloor, parseSize, resolvePath,
} from '../../watch/jobs/option-values.js';

export function size(text: string): number {
	const bytes = parseSize(text);
	if (bytes === undefined) {
		throw new InvalidArgumentError('Write a size as 5GB, 500MiB, 1.5g or a number of bytes.');
	}

	return bytes;
}

export function positiveSize(text: string): number {
	if (size(text) === 0) {
		throw new InvalidArgumentError('It must be more than 0.');
	}

	return size(text);
}

export function positiveInteger(text: string): number {
	if (!/^\d+$/.test(text) || Number(text) === 0) {
		throw new InvalidArgumentError('It must be a whole number, 1 or more.');
	}

	return Number(text);
}

export function number(text: string): number {
	if (text.trim() === '' || !Number.isFinite(Number(text))) {
		throw new InvalidArgumentError('It must be a number.');
	}

	return Number(text);
}

export function path(text: string): string {
	// An unset shell variable must not come to mean the working directory.
	if (text === '') {
		throw new InvalidArgumentError('A path cannot be empty.');
	}

	return resolvePath(text);
}

export const paths = (text: string, earlier: string[] = []): string[] => [...earlier, path(text)];

export type JsonFlag = {json?: boolean};

export type SourceFlags = {key?: string; manifest?: string};

export function addSourceFlags(command: Command): Command {
	return command
		.option('--key <name>', 'which weights to take where there are several, such as ema or critic')
		.option('--manifest <name>', 'which version of a forge repository to take');
}

export type ReadFlags = {jobs: number; maxRate?: number};

/** For every command that reads tensor data. */
export function addReadFlags(command: Command): Command {
	const jobs = new Option('--jobs <n>', 'worker threads')
		.env('CKPTOP_JOBS')
		.argParser(positiveInteger)
		.default(defaultJobs());
	const maxRate = new Option('--max-rate <size>', 'read at most this much a second')
		.env('CKPTOP_MAX_RATE')
		.argParser(positiveSize);
	return command.addOption(jobs).addOption(maxRate);
}

export type GuardFlags = {memoryFloor: number; allowLarge: boolean; offRoot: boolean};

export function addGuardFlags(command: Command): Command {
	const memoryFloor = new Option('--memory-floor <size>', 'host memory to leave free')
		.env('CKPTOP_MEMORY_FLOOR')
		.argParser(size)
		.default(defaultMemoryFloor, '1GiB');
	return command
		.addOption(memoryFloor)
		.addOption(switchOption('--allow-large', 'run even without memory headroom', 'CKPTOP_ALLOW_LARGE'))
		.addOption(switchOption('--off-root', 'refuse a destination on the root filesystem', 'CKPTOP_OFF_ROOT'));
}

// Commander would take any value of the variable as true, even 0.
function switchOption(flag: string, description: string, variable: string): Option {
	const isOn = !['', '0', 'false', 'no', 'off'].includes(process.env[variable]?.toLowerCase() ?? '');
	return new Option(flag, `${description} (env: ${variable})`).default(isOn);
}

export type WriteFlags = JsonFlag & ReadFlags & GuardFlags & {dryRun?: boolean; overwrite?: boolean; verify: boolean};

/** For every command that writes a checkpoint. */
export function addWriteFlags(command: Command): Command {
	command
		.option('--dry-run', 'print the plan and write nothing')
		.option('--overwrite', 'replace the destination, once the new one is complete')
		.option('--no-verify', 'do not check the checksums of what is read');
	return addGuardFlags(addReadFlags(command));
}
