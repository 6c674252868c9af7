// Completion scripts, made from the same definitions as the parser and the help.
import type {Command, Option} from 'commander';
import {quote} from 'shlex';
import {generalOptions} from '../api/define/command.js';
import {types} from '../api/define/types.js';
import {type CliCommand, cliCommand, jsonOption} from './command.js';

export const completionCommand = (loadParsers: () => Promise<Command[]>): CliCommand => cliCommand({
	name: 'completion',
	summary: 'Print a completion script for bash, zsh or fish',
	arguments: ['shell'],
	options: {
		shell: {type: types.choice(['bash', 'zsh', 'fish']), isRequired: true, help: 'the shell'},
		...generalOptions,
		...jsonOption,
	},
	examples: [
		'source <(ckptop completion bash)',
		'ckptop completion zsh > ~/.zfunc/_ckptop',
		'ckptop completion fish > ~/.config/fish/completions/ckptop.fish',
	],
	async run({shell}, _, {host}) {
		host.stdout.write({bash: bashScript, zsh: zshScript, fish: fishScript}[shell](await loadParsers()));
	},
});

const namesOf = (command: Command): string[] => [command.name(), ...command.aliases()];
const optionsOf = (command: Command): Option[] => command.createHelp().visibleOptions(command);
const takesValue = (option: Option): boolean => option.required || option.optional;

/** The fixed values of a command's first argument. Without any, the argument is a path. */
const argumentChoicesOf = (command: Command): string[] | undefined => command.registeredArguments[0]?.argChoices;

function bashScript(commands: Command[]): string {
	const branches = commands.map(command => {
		const options = optionsOf(command);
		const choices = options.filter(option => option.argChoices);
		return [
			`\t\t${namesOf(command).join('|')})`,
			`\t\t\toptions=${quote(options.map(option => option.long).join(' '))}`,
			`\t\t\tvalues=${quote(argumentChoicesOf(command)?.join(' ') ?? '')}`,
			...choices.map(({long, argChoices = []}) =>
				`\t\t\t[[ $previous == ${long} ]] && values=${quote(argChoices.join(' '))}`),
			'\t\t\t;;',
		].join('\n');
	});

	return `_ckptop() {
	local current=\${COMP_WORDS[COMP_CWORD]} previous=\${COMP_WORDS[COMP_CWORD-1]} options= values=
	case \${COMP_WORDS[1]} in
${branches.join('\n')}
	esac
	if ((COMP_CWORD == 1)); then
		options='--help --version'
		values=${quote(commands.flatMap(command => namesOf(command)).join(' '))}
	fi
	[[ $current == -* ]] && values=$options
	COMPREPLY=($(compgen -W "$values" -- "$current"))
}
complete -o default -F _ckptop ckptop
`;
}

function zshScript(commands: Command[]): string {
	const specificationOf = (option: Option): string => {
		const description = option.description.replaceAll(/[[\]\\]/g, String.raw`\$&`);
		const action = option.argChoices ? `(${option.argChoices.join(' ')})` : '_files';
		return quote(`${option.long}[${description}]${takesValue(option) ? `:value:${action}` : ''}`);
	};

	const branches = commands.map(command => {
		const choices = argumentChoicesOf(command);
		const positional = quote(choices ? `*:value:(${choices.join(' ')})` : '*:path:_files');
		const specifications = [...optionsOf(command).map(option => specificationOf(option)), positional];
		return `\t\t${namesOf(command).join('|')}) _arguments ${specifications.join(' ')} ;;`;
	});
	const summaries = commands.map(command => quote(`${command.name()}:${command.description()}`));

	return `#compdef ckptop
_ckptop() {
	if ((CURRENT == 2)); then
		local -a subcommands=(${summaries.join(' ')})
		_describe command subcommands
		_directories
		return
	fi
	shift words
	((CURRENT--))
	case $words[1] in
${branches.join('\n')}
	esac
}
if [[ $funcstack[1] == _ckptop ]]; then _ckptop "$@"; else compdef _ckptop ckptop; fi
`;
}

function fishScript(commands: Command[]): string {
	// Inside single quotes, fish gives a meaning only to a backslash and a quote.
	const quoted = (text: string): string => `'${text.replaceAll(/['\\]/g, String.raw`\$&`)}'`;
	const offering = (choices: string[]): string => ` -x -a ${quoted(choices.join(' '))}`;

	const lines = commands.flatMap(command => {
		const start = `complete -c ckptop -n '__fish_seen_subcommand_from ${namesOf(command).join(' ')}'`;
		const choices = argumentChoicesOf(command);
		const optionLines = optionsOf(command).map(option => {
			const anyValue = takesValue(option) ? ' -r' : '';
			const value = option.argChoices ? offering(option.argChoices) : anyValue;
			return `${start} -l ${option.long!.slice(2)} -d ${quoted(option.description)}${value}`;
		});
		return [
			`complete -c ckptop -n __fish_use_subcommand -a ${command.name()} -d ${quoted(command.description())}`,
			...optionLines,
			...choices ? [start + offering(choices)] : [],
		];
	});
	return `${lines.join('\n')}\n`;
}
