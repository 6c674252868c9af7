import {type CommandValues, argumentsOf} from '../../api/define/command-line.js';
import type {Command, Resolved} from '../../api/define/command.js';
import {guardOptions, readOptions, runOptions} from '../../api/shared/options.js';

const inherited = {...readOptions, ...guardOptions, ...runOptions};

/** The watcher's own options, which it hands on to each job that takes them. */
export type JobOptions = Resolved<typeof readOptions & typeof guardOptions> & Partial<Resolved<typeof runOptions>>;

export function jobArguments<Definition extends Command>(
	command: Definition,
	values: CommandValues<Definition>,
	options: JobOptions,
): string[] {
	const given: Record<string, unknown> = values;
	// An option that has no effect without another would be refused.
	const hasEffect = (name: string): boolean =>
		command.options[name]?.needs?.some(other => Boolean(given[other])) ?? true;
	const handedOn = Object.entries(options).filter(([name]) => name in inherited && hasEffect(name));
	return argumentsOf(command, {...Object.fromEntries(handedOn), ...values});
}
