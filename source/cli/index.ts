import type {Command} from 'commander';

/** What each file of this folder exports. */
export type CommandModule = {
	/** Adds the command's arguments, options and action. */
	define: (command: Command, buildWholeProgram: () => Promise<Command>) => void;
	/** Command lines for the end of its help. */
	examples?: string[];
};

export type CommandEntry = {
	name: string;
	alias?: string;
	summary: string;
	/** False where a word close to the name is more likely a directory to watch, as `run` is beside `runs`. */
	mayBeMistyped?: boolean;
	load: () => Promise<CommandModule>;
};

/** Every subcommand, in the order of the help. Each is imported only when it runs, which keeps start-up short. */
export const commands: CommandEntry[] = [
	{
		name: 'watch',
		summary: 'Watch a run, and verify each checkpoint as it lands',
		load: async () => import('./watch.js'),
	},
	{
		name: 'demo',
		summary: 'Open the app on a simulated run',
		load: async () => import('./demo.js'),
	},
	{
		name: 'list',
		alias: 'log',
		summary: 'List a run\'s checkpoints',
		load: async () => import('./list.js'),
	},
	{
		name: 'latest',
		summary: 'Print the newest checkpoint that verifies',
		load: async () => import('./latest.js'),
	},
	{
		name: 'status',
		summary: 'Print one line for a status bar',
		load: async () => import('./status.js'),
	},
	{
		name: 'runs',
		summary: 'Compare the runs of a sweep',
		mayBeMistyped: false,
		load: async () => import('./runs.js'),
	},
	{
		name: 'history',
		summary: 'Show how a run changed, and when it went wrong',
		load: async () => import('./history.js'),
	},
	{
		name: 'metric',
		summary: 'Record an evaluation result for a checkpoint',
		mayBeMistyped: false,
		load: async () => import('./metric.js'),
	},
	{
		name: 'inspect',
		alias: 'info',
		summary: 'Describe a checkpoint from its metadata',
		load: async () => import('./inspect.js'),
	},
	{
		name: 'verify',
		summary: 'Check structure, checksums and values',
		load: async () => import('./verify.js'),
	},
	{
		name: 'export',
		summary: 'Write the weights as Hugging Face safetensors',
		load: async () => import('./export.js'),
	},
	{
		name: 'reshard',
		summary: 'Re-cut a checkpoint for another world size',
		load: async () => import('./reshard.js'),
	},
	{
		name: 'average',
		summary: 'Write the weighted mean of several checkpoints',
		load: async () => import('./average.js'),
	},
	{
		name: 'diff',
		summary: 'Compare two checkpoints, tensor by tensor',
		load: async () => import('./diff.js'),
	},
	{
		name: 'consolidate',
		summary: 'Join boostr\'s ranks into one set of files',
		load: async () => import('./consolidate.js'),
	},
	{
		name: 'redist',
		summary: 'Redistribute Energon dataloader state for another world size',
		load: async () => import('./redist.js'),
	},
	{
		name: 'to-safetensors',
		summary: 'Write a forge version as one safetensors file',
		load: async () => import('./to-safetensors.js'),
	},
	{
		name: 'pin',
		summary: 'Keep a checkpoint out of the trainer\'s rotation',
		mayBeMistyped: false,
		load: async () => import('./pin.js'),
	},
	{
		name: 'prune',
		summary: 'Delete old checkpoints by a policy',
		load: async () => import('./prune.js'),
	},
	{
		name: 'run-part',
		summary: 'Do one part of a plan from --save-plan or --slurm',
		load: async () => import('./run-part.js'),
	},
	{
		name: 'finish',
		summary: 'Commit a plan whose parts are all done, and print its result',
		load: async () => import('./finish.js'),
	},
	{
		name: 'completion',
		summary: 'Print a completion script for bash, zsh or fish',
		load: async () => import('./completion.js'),
	},
];
