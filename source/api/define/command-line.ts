// How options are spelt on a command line.
import {isDeepStrictEqual} from 'node:util';
import {rewordMentions} from '../../core/mentions.js';
import {shellLine} from '../../core/shell.js';
import {
	type Command, type Given, type OptionDefinition, type OptionTable, longName,
} from './command.js';
import {defaultOf} from './resolve.js';

/** The flag that sets an option, or with `isNegated` turns it off. */
export const flagOf = (name: string, isNegated = false): string => `--${longName(name, isNegated)}`;

/** Spells each option that a message mentions as its flag. */
export function withFlags(message: string): string {
	return rewordMentions(message, (name, value) =>
		value === undefined || value === 'false' ? flagOf(name, value === 'false') : `${flagOf(name)} ${value}`);
}

/** Spells each option that a message mentions as a keyword of the Python function that has these `options`. */
export function withKeywords(message: string, options: OptionTable): string {
	return rewordMentions(message, (name, value = options[name]?.type.kind === 'switch' ? 'true' : undefined) => {
		const keyword = longName(name).replaceAll('-', '_');
		if (value === 'true' || value === 'false') {
			return `${keyword}=${value === 'true' ? 'True' : 'False'}`;
		}

		const literal = /^[\d.]+$/.test(value ?? '') ? value : `"${value}"`;
		return value === undefined ? `\`${keyword}\`` : `${keyword}=${literal}`;
	});
}

/** Values for a command's options. Any may be text, as from a form. */
export type CommandValues<Definition extends Command> = {
	[Name in keyof Definition['options']]?: Given<Definition['options']>[Name] | string;
};

/** The command line, without the program's name, that has these values. It leaves out those that are the default. */
export function argumentsOf<Definition extends Command>(
	command: Definition,
	values: CommandValues<Definition>,
): string[] {
	const given: Record<string, unknown> = values;
	const positional = command.arguments.flatMap(name => wordsOf(given[name] ?? []));
	const flags = Object.entries(command.options)
		.filter(([name, option]) => !command.arguments.includes(name) && !isDefault(option, given[name]))
		.flatMap(([name, option]) => wordsFor(name, option, given[name]));
	return positional.some(word => word.startsWith('-'))
		? [command.name, ...flags, '--', ...positional]
		: [command.name, ...positional, ...flags];
}

function isDefault(option: OptionDefinition, value: unknown): boolean {
	const byDefault = defaultOf(option) ?? (option.type.kind === 'switch' ? false : undefined);
	return value === undefined || isDeepStrictEqual(value, byDefault);
}

function wordsOf(value: unknown): string[] {
	const isRecord = typeof value === 'object' && value !== null && !Array.isArray(value);
	return isRecord ? Object.entries(value).map(entry => entry.join('=')) : [value].flat().map(String);
}

function wordsFor(name: string, {type}: OptionDefinition, value: unknown): string[] {
	if (type.kind === 'switch') {
		return [flagOf(name, value === false)];
	}

	const words = wordsOf(value);
	if (type.list === 'repeated') {
		return words.flatMap(word => [flagOf(name), word]);
	}

	return [flagOf(name), ...type.list === 'commas' ? [words.join(',')] : words];
}

/** A line that a shell turns back into these arguments, and that is safe to print. */
export const formatCommandLine = (words: string[]): string => shellLine(['ckptop', ...words]);
