import {type CliCommand, jsonOption} from '../command.js';

/** Every subcommand, in the order of the help. Each is imported only when it runs, which keeps start-up short. */
const commandModules: Record<string, () => Promise<{default: CliCommand}>> = {
	watch: async () => import('./watch.js'),
	demo: async () => import('./demo.js'),
	list: async () => import('./list.js'),
	latest: async () => import('./latest.js'),
	resume: async () => import('./resume.js'),
	status: async () => import('./status.js'),
	runs: async () => import('./runs.js'),
	history: async () => import('./history.js'),
	metric: async () => import('./metric.js'),
	inspect: async () => import('./inspect.js'),
	verify: async () => import('./verify.js'),
	export: async () => import('./export.js'),
	reshard: async () => import('./reshard.js'),
	average: async () => import('./average.js'),
	merge: async () => import('./merge.js'),
	diff: async () => import('./diff.js'),
	consolidate: async () => import('./consolidate.js'),
	redist: async () => import('./redist.js'),
	'to-safetensors': async () => import('./to-safetensors.js'),
	pin: async () => import('./pin.js'),
	restore: async () => import('./restore.js'),
	prune: async () => import('./prune.js'),
	'run-part': async () => import('./run-part.js'),
	finish: async () => import('./finish.js'),
	'read-metadata': async () => import('./read-metadata.js'),
};

export const commandNames = Object.keys(commandModules);

export async function loadCommand(name: string): Promise<CliCommand> {
	const {default: command} = await commandModules[name]!();
	return {...command, options: {...command.options, ...jsonOption}};
}

export const loadAllCommands = async (): Promise<CliCommand[]> =>
	Promise.all(commandNames.map(async name => loadCommand(name)));

export const commandAliases: Record<string, string> = {list: 'log', inspect: 'info'};

/** The help and completion leave these out. */
export const internalCommands = new Set(['read-metadata']);
