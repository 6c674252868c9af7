// Settles and checks a command's options. The call wins over the environment, and that over the settings file.
import {inspect} from 'node:util';
import {environment} from '../../core/environment.js';
import {UsageError} from '../../core/errors.js';
import {mention} from '../../core/mentions.js';
import {dirname} from '../../storage/location.js';
import {
	type Command, type OptionDefinition, type OptionTable, type OptionsOf, longName,
} from './command.js';
import type {Settings} from './settings.js';

export type Values = Readonly<Record<string, unknown>>;

/** Throws a `UsageError`, whose `options` are those at fault. */
export function resolveOptions<Definition extends Command>(
	command: Definition,
	given: Values,
	cwd = '.',
	settings?: Settings,
): OptionsOf<Definition> {
	const unknown = Object.keys(given).find(name => !Object.hasOwn(command.options, name));
	if (unknown !== undefined) {
		throw new UsageError(`${command.name} has no option called ${unknown}.`);
	}

	const set = settings ? applicableSettings(command.options, given, settings) : {};
	const options: Record<string, unknown> = {};
	for (const [name, option] of Object.entries(command.options)) {
		const subject = command.arguments.includes(name) ? name.toUpperCase() : mention(name);
		const value = set[name] ?? valueOf(option, given[name], cwd, subject);
		if (value !== undefined) {
			options[name] = value;
		} else if (option.isRequired) {
			throw new UsageError(`${subject} is required: ${option.help}.`);
		}
	}

	assertCompatible(command.options, {...given, ...set}, name => name in set ? ` (set in ${settings?.file})` : '');
	return options as OptionsOf<Definition>;
}

/** The given value, parsed, or else the default. `subject` names the option in an error. */
export function valueOf(option: OptionDefinition, given: unknown, cwd: string, subject: string): unknown {
	return given === undefined || given === null ? defaultOf(option, cwd) : parse(option, given, cwd, subject);
}

/** The value of an option that is neither given nor in the settings. */
export function defaultOf(option: OptionDefinition, cwd = '.'): unknown {
	const text = variableOf(option);
	if (text === '') {
		return option.default === undefined ? undefined : option.type.parse(option.default, cwd);
	}

	const isTrue = !['0', 'false', 'no', 'off'].includes(text.toLowerCase());
	return option.type.kind === 'switch' ? isTrue : parse(option, text, cwd, `$${option.env}`);
}

const variableOf = ({env}: OptionDefinition): string => env === undefined ? '' : environment()[env] ?? '';

function parse({type}: OptionDefinition, value: unknown, cwd: string, subject: string): unknown {
	try {
		return type.parse(value, cwd);
	} catch (error) {
		if (error instanceof UsageError) {
			const words: unknown[] = Array.isArray(value) && value.length > 0 ? value : [value];
			const isText = words.every(word => typeof word === 'string');
			const shown = isText ? words.map(word => `'${word}'`).join(' ') : inspect(value, {breakLength: Infinity});
			error.message = `The value ${shown} of ${subject} is invalid. ${error.message}`;
		}

		throw error;
	}
}

const isOn = (values: Values, name: string): boolean => (values[name] ?? false) !== false;

/** The parsed settings, but for those that the call or the environment overrules, or leaves without an effect. */
function applicableSettings(options: OptionTable, given: Values, {file, values}: Settings): Record<string, unknown> {
	const clash = (a: string, b: string): boolean => options[a]?.conflicts?.includes(b) ?? false;
	const isOverruled = (name: string): boolean => (given[name] ?? undefined) !== undefined
		|| variableOf(options[name]!) !== ''
		|| Object.keys(given).some(other => isOn(given, other) && (clash(name, other) || clash(other, name)));
	// Two options may need each other. `trail` holds those that are waiting on the answer.
	const isActive = (name: string, trail: string[]): boolean =>
		isOn(given, name) || (isOn(values, name) && (trail.includes(name) || applies(name, trail)));
	const applies = (name: string, trail: string[] = []): boolean =>
		!isOverruled(name) && (options[name]!.needs?.some(other => isActive(other, [...trail, name])) ?? true);

	const parsed = Object.entries(values).map(([name, value]): [string, unknown] => {
		const option = options[name]!;
		return [name, parse(option, value, dirname(file), `${longName(name, option.default === true)} in ${file}`)];
	});
	const isKept = (name: string): boolean => options[name]!.isRequest ? !isOverruled(name) : applies(name);
	return Object.fromEntries(parsed.filter(([name]) => isKept(name)));
}

function assertCompatible(options: OptionTable, values: Values, originOf: (name: string) => string): void {
	for (const [name, option] of Object.entries(options).filter(([name]) => isOn(values, name))) {
		const {conflicts = [], needs = [], isRequest} = option;
		const rival = conflicts.find(other => isOn(values, other));
		if (rival !== undefined) {
			throw new UsageError(`${mention(name)} cannot be used with ${mention(rival)}${originOf(rival)}.`);
		}

		if (needs.length > 0 && !needs.some(other => isOn(values, other))) {
			const owners = needs.filter(other => other in options).map(other => mention(other)).join(' or ');
			const fault = isRequest ? `needs ${owners}` : `belongs to ${owners}, and has no effect alone`;
			throw new UsageError(`${mention(name)}${originOf(name)} ${fault}.`);
		}
	}
}
