// The settings file, which gives options the values that neither the call nor the environment does.
// eslint-disable-next-line no-restricted-imports -- The file can hold hooks, so it never comes from a bucket.
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import {environment} from '../../core/environment.js';
import {UsageError, codeOf, messageOf} from '../../core/errors.js';
import {type CommandOutline, longName} from './command.js';

export type Settings = {
	file: string;
	/** The running command's, by the names of its options. They are not parsed yet. */
	values: Record<string, unknown>;
};

/** For a job, whose command line says all that its parent has settled. */
export const withoutSettings = {CKPTOP_SETTINGS: os.devNull};

/** Each of these lets data be lost or a check be passed over, so it is decided for each command. */
export const perCallOptions = ['yes', 'overwrite', 'allow'];

type Table = Record<string, unknown>;

/** Reads `named`, or else the user's own file if there is one. Other commands' keys are checked by `allCommands`. */
export async function readSettings(
	named: string | undefined,
	command: CommandOutline,
	allCommands: () => Promise<CommandOutline[]>,
): Promise<Settings | undefined> {
	const file = named ?? usersFile();
	if (file === undefined || file === os.devNull) {
		return undefined;
	}

	const entries = Object.entries(await readToml(file));
	const tables = new Map(entries.filter((entry): entry is [string, Table] => isTable(entry[1])));
	const shared = Object.fromEntries(entries.filter(([key]) => !tables.has(key)));
	const keys = settingKeysOf(command);
	const concernsOthers = entries.some(([key]) => tables.has(key) ? key !== command.name : !keys.has(key));
	const commands = concernsOthers ? await allCommands() : [command];

	await assertKnown(file, Object.keys(shared), commands.flatMap(each => [...settingKeysOf(each).keys()]));
	await assertKnown(file, [...tables.keys()].map(name => `[${name}]`), commands.map(({name}) => `[${name}]`));
	for (const each of commands) {
		// eslint-disable-next-line no-await-in-loop -- The first fault is the one to report.
		await assertKnown(file, Object.keys(tables.get(each.name) ?? {}), [...settingKeysOf(each).keys()], each.name);
	}

	const own = Object.entries({...shared, ...tables.get(command.name)}).filter(([key]) => keys.has(key));
	const values = own.map(([key, value]): [string, unknown] =>
		[keys.get(key)!, key.startsWith('no-') && typeof value === 'boolean' ? !value : value]);
	return {file, values: Object.fromEntries(values)};
}

/** A relative directory is ignored, since it would lead into the working directory. */
function usersFile(): string | undefined {
	const {XDG_CONFIG_HOME: configHome = '', HOME: home = ''} = environment();
	const directory = [configHome, path.join(home, '.config')].find(each => path.isAbsolute(each));
	const file = directory && path.join(directory, 'ckptop', 'settings.toml');
	return file !== undefined && fs.existsSync(file) ? file : undefined;
}

async function readToml(file: string): Promise<Table> {
	const {parse, TomlError} = await import('smol-toml');
	try {
		return parse(await fs.promises.readFile(file, 'utf8'));
	} catch (error) {
		const fault = error instanceof TomlError
			? `is not valid TOML at line ${error.line}: ${error.message.split('\n')[0]!.replace(/^.*?: /, '')}`
			: `cannot be read (${codeOf(error) ?? messageOf(error)})`;
		throw new UsageError(`The settings file ${file} ${fault}.`, {path: file});
	}
}

const isTable = (value: unknown): boolean =>
	typeof value === 'object' && !Array.isArray(value) && !(value instanceof Date);

/** The name of each option that can be set, by its key. */
export function settingKeysOf({options, arguments: positional}: CommandOutline): Map<string, string> {
	const excluded = new Set([...positional, ...perCallOptions, 'settings']);
	const names = Object.keys(options).filter(name => !excluded.has(name));
	return new Map(names.map(name => [longName(name, options[name]!.default === true), name]));
}

async function assertKnown(file: string, keys: string[], known: string[], table?: string): Promise<void> {
	const key = keys.find(each => !known.includes(each));
	if (key === undefined) {
		return;
	}

	const subject = `${key}${table === undefined ? '' : ` under [${table}]`} in ${file}`;
	if (perCallOptions.includes(key)) {
		throw new UsageError(`${subject} cannot be a setting. Give it each time that you mean it.`, {path: file, key});
	}

	const {closestMatch} = await import('leven');
	const suggestion = closestMatch(key, known, {maxDistance: Math.max(3, Math.floor(key.length / 3))});
	const advice = suggestion === undefined ? '' : ` Did you mean ${suggestion}?`;
	throw new UsageError(`${subject} is not known.${advice}`, {path: file, key, suggestion: suggestion ?? null});
}
