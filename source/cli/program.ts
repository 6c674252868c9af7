// Makes the parser and the help from the commands' definitions. It splits a command line, and checks no values.
import {Argument, Command as Program, Option} from 'commander';
import {flagOf, withFlags} from '../api/define/command-line.js';
import {type OptionDefinition, generalGroup} from '../api/define/command.js';
import {UsageError} from '../core/errors.js';
import type {CliCommand} from './command.js';
import {commandAliases, commandModules, internalCommands} from './commands/index.js';
import packageJson from '#package' with {type: 'json'};

export type Action = (command: CliCommand, given: Record<string, unknown>) => Promise<void>;

const exitStatuses = 'Exit status: 0 done; 1 refused, damaged or different; 2 usage.';

/** Only the commands that `isWanted` picks are imported, and get their summaries and options. */
export async function buildProgram(
	isWanted: (name: string) => boolean,
	{program = new Program(), action}: {program?: Program; action?: Action} = {},
): Promise<Program> {
	program
		.name('ckptop')
		.description(`${packageJson.description}.\nWith no command, it watches a directory: ckptop [DIR]`)
		.version(packageJson.version)
		.addHelpText('after', `\n${exitStatuses}`)
		.exitOverride();

	await Promise.all(Object.entries(commandModules).map(async ([name, load]) => {
		const parser = program.command(name, {hidden: internalCommands.has(name)}).aliases([commandAliases[name] ?? []].flat());
		if (isWanted(name)) {
			const {default: command} = await load();
			define(parser, command).action(async () => action?.(command, givenTo(command, parser)));
		}
	}));
	return program;
}

function define(parser: Program, command: CliCommand): Program {
	const {summary, options, examples} = command;
	const usage = command.arguments.map(name => usageOf(command, name));
	for (const [index, name] of command.arguments.entries()) {
		// Commander allows a list only in the last place.
		const argument = new Argument(usage[index]!, helpOf(options[name]!));
		argument.variadic &&= index === usage.length - 1;
		argument.argChoices = options[name]!.type.choices?.slice();
		parser.addArgument(argument);
	}

	const flags = Object.entries(options).filter(([name]) => !command.arguments.includes(name));
	const rankOf = ([, {group}]: [string, OptionDefinition]): number =>
		group === undefined ? -1 : (group === generalGroup ? flags.length : 0);
	for (const [name, option] of flags.toSorted((a, b) => rankOf(a) - rankOf(b))) {
		parser.addOption(flagFor(name, option));
	}

	return parser
		.description(withFlags(summary))
		.usage(['[options]', ...usage].join(' '))
		.addOption(new Option('--json', 'print JSON').helpGroup(`${generalGroup}:`))
		.addHelpOption(new Option('-h, --help', 'print this help').helpGroup(`${generalGroup}:`))
		.allowExcessArguments()
		.addHelpText('after', `\n${exitStatuses}\n\nExamples:\n  ${examples.join('\n  ')}`);
}

function usageOf({options, isRepeatable}: CliCommand, name: string): string {
	const {type, isRequired} = options[name]!;
	const word = type.list !== undefined || isRepeatable ? `${name}...` : name;
	return isRequired ? `<${word}>` : `[${word}]`;
}

function flagFor(name: string, option: OptionDefinition): Option {
	const {type, group = 'Options', placeholder = type.placeholder} = option;
	const value = type.kind === 'switch' ? '' : ` <${placeholder}${type.list === 'words' ? '...' : ''}>`;
	const flag = new Option(flagOf(name, option.default === true) + value, helpOf(option));
	flag.argChoices = type.choices?.slice();
	if (type.list === 'repeated') {
		flag.argParser((word, earlier: string[] | undefined) => [...earlier ?? [], word]);
	}

	return flag.helpGroup(`${withFlags(group)}:`);
}

function helpOf({help, type, env, isRequired, default: byDefault}: OptionDefinition): string {
	const remarks = [
		type.list === 'repeated' && 'may be repeated',
		type.kind !== 'switch' && byDefault !== undefined && !isRequired && `default: ${byDefault}`,
		env !== undefined && `env: ${env}`,
	].filter(Boolean);
	return withFlags(remarks.length > 0 ? `${help} (${remarks.join(', ')})` : help);
}

/** The flags that were given, and the other words under the names of the arguments. A list takes all it can. */
function givenTo(command: CliCommand, parser: Program): Record<string, unknown> {
	const flags = Object.entries(parser.opts()).filter(([name]) => parser.getOptionValueSource(name) === 'cli');
	const {json: _, ...given} = Object.fromEntries(flags) as Record<string, unknown>;
	const words = [...parser.args];
	for (const [index, name] of command.arguments.entries()) {
		const later = command.arguments.length - index - 1;
		given[name] = usageOf(command, name).includes('...') ? words.splice(0, words.length - later) : words.shift();
	}

	if (words.length > 0) {
		throw new UsageError(command.explainExcess?.(words) ?? `${command.name} got too many arguments: ${words.join(' ')}`);
	}

	return given;
}
