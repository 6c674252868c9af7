// Makes the parser and the help from the commands' definitions. It splits a command line, and checks no values.
import {Argument, Command as Program, Option} from 'commander';
import {flagOf, withFlags} from '../api/define/command-line.js';
import {type OptionDefinition, generalGroup} from '../api/define/command.js';
import {UsageError} from '../core/errors.js';
import type {CliCommand} from './command.js';
import {
	commandAliases, commandNames, internalCommands, loadCommand,
} from './commands/index.js';
import {closingHelp, commandGroups, exitStatuses, flagsOf} from './help.js';
import packageJson from '#package' with {type: 'json'};

export type Action = (command: CliCommand, given: Record<string, unknown>) => Promise<void>;

const grouped = Object.values(commandGroups).flat();

export const subcommands = [...commandNames, 'completion'].toSorted((a, b) => grouped.indexOf(a) - grouped.indexOf(b));

export const groupOf = (name: string): string | undefined =>
	Object.keys(commandGroups).find(title => commandGroups[title]!.includes(name));

/** Only the commands that `isWanted` picks are imported, and get their summaries and options. */
export async function buildProgram(
	isWanted: (name: string) => boolean,
	{program = new Program(), action}: {program?: Program; action?: Action} = {},
): Promise<Program> {
	program
		.name('ckptop')
		.usage('[DIR]                 watch a run, or a directory of runs\n       ckptop COMMAND [options]')
		.description('Watch, verify, resume and convert training checkpoints.')
		.version(packageJson.version, '-V, --version', 'print the version')
		.helpOption('-h, --help', 'print this help')
		.configureHelp({
			subcommandTerm: command => command.name(),
			optionDescription: ({description}) => description,
			argumentDescription: ({description}) => description,
			visibleCommands: ({commands}) => commands.filter(command => !internalCommands.has(command.name())),
		})
		.addHelpText('after', closingHelp)
		.exitOverride();

	await Promise.all(subcommands.map(async name => {
		const parser = program.command(name, {hidden: internalCommands.has(name)})
			.aliases([commandAliases[name] ?? []].flat())
			.helpGroup(`${groupOf(name) ?? 'Other commands'}:`);
		if (isWanted(name)) {
			const command = await loadSubcommand(name);
			define(parser, command).action(async () => action?.(command, givenTo(command, parser)));
		}
	}));
	return program;
}

export async function loadSubcommand(name: string): Promise<CliCommand> {
	if (name !== 'completion') {
		return loadCommand(name);
	}

	const {completionCommand} = await import('./completion.js');
	return completionCommand(async () => {
		const {commands} = await buildProgram(() => true);
		return commands.filter(parser => !internalCommands.has(parser.name()));
	});
}

function define(parser: Program, command: CliCommand): Program {
	const {summary, options, examples} = command;
	const usage = command.arguments.map(name => usageOf(command, name));
	const bareWords = command.optionOfWords === undefined ? [] : [usageOf(command, command.optionOfWords)];
	for (const [index, name] of command.arguments.entries()) {
		// Commander allows a list only in the last place.
		const argument = new Argument(usage[index]!, helpOf(options[name]!));
		argument.variadic &&= index === usage.length - 1;
		argument.argChoices = options[name]!.type.choices?.slice();
		parser.addArgument(argument);
	}

	for (const [name, option] of flagsOf(command)) {
		parser.addOption(flagFor(name, option));
		if (option.type.kind === 'switch') {
			// Its opposite undoes a setting or a variable.
			parser.addOption(new Option(flagOf(name, option.default !== true)).hideHelp());
		}
	}

	return parser
		.description(withFlags(summary))
		.usage(['[options]', ...usage, ...bareWords].join(' '))
		.addHelpOption(new Option('-h, --help', 'print this help').helpGroup(`${generalGroup}:`))
		.allowExcessArguments()
		.addHelpText('after', `\nExamples:\n  ${examples.join('\n  ')}\n\n${exitStatuses}`);
}

export function usageOf({options, isRepeatable}: CliCommand, name: string): string {
	const {type, isRequired} = options[name]!;
	const word = type.list !== undefined || isRepeatable ? `${name}...` : name;
	return isRequired ? `<${word}>` : `[${word}]`;
}

export function flagFor(name: string, option: OptionDefinition): Option {
	const {type, group = 'Options', placeholder = type.placeholder} = option;
	const value = type.kind === 'switch' ? '' : ` <${placeholder}${type.list === 'words' ? '...' : ''}>`;
	const flag = new Option(flagOf(name, option.default === true) + value, helpOf(option));
	flag.argChoices = type.choices?.slice();
	if (type.list === 'repeated') {
		flag.argParser((word, earlier: string[] | undefined) => [...earlier ?? [], word]);
	}

	return flag.helpGroup(`${withFlags(group)}:`);
}

function helpOf({help, type, env, default: byDefault}: OptionDefinition): string {
	const [text, statedDefault = type.kind === 'switch' ? undefined : byDefault] = help.split(/ \(default: (.*)\)$/);
	const remarks = [
		type.choices && `one of: ${type.choices.join(', ')}`,
		type.list === 'repeated' && 'may be repeated',
		statedDefault !== undefined && `default: ${statedDefault}`,
		env !== undefined && `env: ${env}`,
	].filter(Boolean);
	return withFlags(remarks.length > 0 ? `${text} (${remarks.join('; ')})` : help);
}

/** The flags that were given, and the other words under the names of the arguments. A list takes all it can. */
function givenTo(command: CliCommand, parser: Program): Record<string, unknown> {
	const flags = Object.entries(parser.opts()).filter(([name]) => parser.getOptionValueSource(name) === 'cli');
	const given: Record<string, unknown> = Object.fromEntries(flags);
	const words = [...parser.args];
	for (const [index, name] of command.arguments.entries()) {
		const later = command.arguments.length - index - 1;
		given[name] = usageOf(command, name).includes('...') ? words.splice(0, words.length - later) : words.shift();
	}

	const {optionOfWords} = command;
	if (words.length > 0 && optionOfWords !== undefined && given[optionOfWords] === undefined) {
		given[optionOfWords] = words;
	} else if (words.length > 0) {
		throw new UsageError(`Too many arguments: ${words.join(' ')}`);
	}

	return given;
}
