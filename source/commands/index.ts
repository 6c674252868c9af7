import type {Command} from 'commander';

export type CommandEntry = {
	name: string;
	alias?: string;
	summary: string;
	/** The module adds the command's arguments, options and action. */
	load: () => Promise<{define: (command: Command) => void}>;
};

/** Every subcommand, in the order of the help. Each is imported only when it runs, which keeps start-up short. */
export const commands: CommandEntry[] = [];
