// The benchmark's inputs and contenders. Inputs are kept between runs, outside the checkout.
import {execFileSync} from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import process from 'node:process';
import {cacheDirectory, pythonEnvironment} from '../interop/environment.js';
import {mergekitPackages} from '../interop/mergekit.js';

// A tmpfs, such as /dev/shm/bench, shows the costs that a slow disk hides.
export const dataDirectory = process.env.CKPTOP_BENCH_DIRECTORY || path.join(cacheDirectory, 'bench');
export const scratch = path.join(dataDirectory, `scratch-${process.pid}`);
export const output = path.join(scratch, 'output');
export const cli = path.join(import.meta.dirname, '../../dist/cli.js');

export const {python, env} = pythonEnvironment();

export const script = name => path.join(import.meta.dirname, name);

/** The directory of one of make_data.py's inputs, made if need be. */
export function input(kind, ...numbers) {
	const directory = path.join(dataDirectory, [kind, ...numbers].join('-'));
	if (!fs.existsSync(directory)) {
		console.error(`Making ${directory}`);
		const draft = path.join(scratch, 'draft');
		fs.rmSync(draft, {recursive: true, force: true});
		fs.mkdirSync(scratch, {recursive: true});
		const argv = [script('make_data.py'), kind, draft, ...numbers.map(String)];
		execFileSync(python, argv, {env, stdio: 'pipe', maxBuffer: Infinity});
		fs.renameSync(draft, directory);
		fs.rmdirSync(scratch);
	}

	return directory;
}

/** Removes the gigabytes that interrupted runs have left. */
export function sweep() {
	for (const name of fs.existsSync(dataDirectory) ? fs.readdirSync(dataDirectory) : []) {
		const owner = /^scratch-(?<pid>\d+)$/.exec(name)?.groups.pid;
		if (owner && !fs.existsSync(`/proc/${owner}`)) {
			fs.rmSync(path.join(dataDirectory, name), {recursive: true});
		}
	}
}

export function filesOf(directory) {
	return fs.readdirSync(directory, {recursive: true})
		.map(name => path.join(directory, name))
		.filter(file => fs.statSync(file).isFile())
		.toSorted();
}

export const bytesOf = directory => filesOf(directory).reduce((sum, file) => sum + fs.statSync(file).size, 0);

/*
A contender is a `command`, the directories that it `reads`, and whether it `writes` to `output`.
Its output is compared with the directory `expect`, and what it prints with the pattern `prints`.
`expect: 'reference'` means the output of the row's earlier contender that `isReference`.
*/

export function ckptop(arguments_, options) {
	const jobs = arguments_[0] === 'inspect' ? [] : ['--jobs', '2'];
	return {
		command: [process.execPath, cli, ...arguments_, ...jobs, '--json'],
		writes: arguments_.includes(output),
		...options,
	};
}

export const exportOf = (source, options, ...flags) =>
	ckptop(['export', source, output, ...flags], {reads: [source], ...options});

export const copyOf = (source, options) => ({
	command: ['cp', '-r', '--reflink=never', source, output],
	reads: [source],
	writes: true,
	...options,
});

export const shell = (line, arguments_, reads) => ({command: ['sh', '-c', line, 'sh', ...arguments_], reads});

export const peer = (name, sources, options) => ({
	command: [python, script('peers.py'), name, output, ...sources],
	reads: sources,
	writes: true,
	isPeer: true,
	...options,
});

/** The options that let a peer import mergekit. */
export function withMergekit() {
	try {
		return {env: {PYTHONPATH: mergekitPackages()}};
	} catch {
		return {skipped: 'not installed'};
	}
}
