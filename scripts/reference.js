// Writes docs/reference/ from the commands' definitions and types. With --check, it fails if a page is out of date.
// It reads build/, so run `npm run build` first.
import fs from 'node:fs';
import path from 'node:path';
import process from 'node:process';
import ts from 'typescript';
import {flagOf, withFlags} from '#source/api/define/command-line.js';
import {generalGroup} from '#source/api/define/command.js';
import {perCallOptions, settingKeysOf} from '#source/api/define/settings.js';
import {commandAliases, internalCommands} from '#source/cli/commands/index.js';
import {commandGroups, flagsOf} from '#source/cli/help.js';
import {
	flagFor, groupOf, loadSubcommand, subcommands, usageOf,
} from '#source/cli/program.js';
import {errorCodes} from '#source/core/error-codes.js';
import * as library from '#source/index.js';

process.chdir(path.join(import.meta.dirname, '..'));

const publicNames = subcommands.filter(name => !internalCommands.has(name));
const commands = await Promise.all(publicNames.map(name => loadSubcommand(name)));
const functions = Object.entries(library).filter(([, value]) => value.definition);

const {config} = ts.readConfigFile('tsconfig.json', ts.sys.readFile);
const program = ts.createProgram(['source/index.ts'], ts.parseJsonConfigFileContent(config, ts.sys, '.').options);
const checker = program.getTypeChecker();
const exported = checker.getExportsOfModule(checker.getSymbolAtLocation(program.getSourceFile('source/index.ts')));
const exportCalled = name => exported.find(symbol => symbol.name === name);

/** The object types that results refer to by name. It grows as they are described. */
const namedTypes = new Map();

const code = text => `\`${text}\``;
const fenced = (language, lines) => ['```' + language, ...lines, '```'].join('\n');
const capitalised = text => text.charAt(0).toUpperCase() + text.slice(1);
const commentOf = symbol => ts.displayPartsToString(symbol.getDocumentationComment(checker)).replaceAll('\n', ' ');

/** The prose that no definition holds. */
const proseAbout = name => fs.readFileSync(`scripts/reference/${name}.md`, 'utf8').trim();

/** Columns that are empty in every row are left out. */
function table(headings, rows) {
	const isUsed = (_, column) => rows.some(row => row[column]);
	const line = cells => `| ${cells.filter((cell, column) => isUsed(cell, column))
		.map(cell => (cell ?? '').replaceAll('|', String.raw`\|`)).join(' | ')} |`;
	return [headings, headings.map(() => '---'), ...rows].map(cells => line(cells)).join('\n');
}

/** Help text as Markdown. */
function prose(text) {
	return capitalised(withFlags(text)).replaceAll(/"--[^"]*"|--[a-z-]+|\$[\w/.]+|<DIR>-\w+/g, word => code(word));
}

function optionRow(name, option, command) {
	const {type, env, isRequired, help, conflicts = [], needs = []} = option;
	const isArgument = command.arguments.includes(name);
	const [text, byDefault = type.kind === 'switch' ? undefined : option.default] = help.split(/ \(default: (.*)\)$/);
	const flags = names =>
		names.filter(other => other in command.options).map(other => code(flagOf(other))).join(' or ');
	const sentences = [
		prose(text),
		type.choices && `One of ${type.choices.map(choice => code(choice)).join(', ')}`,
		type.list === 'repeated' && 'May be repeated',
		isRequired && !isArgument && 'Required',
		flags(needs) && `Needs ${flags(needs)}`,
		flags(conflicts) && `Not with ${flags(conflicts)}`,
	];
	return [
		code(isArgument ? usageOf(command, name) : flagFor(name, option).flags),
		sentences.filter(Boolean).join('. '),
		byDefault === '.' ? 'The working directory' : prose(` ${byDefault ?? ''}`).trim(),
		env && code(env),
	];
}

function commandsPage() {
	const headings = ['Option', 'Does', 'Default', 'Variable'];
	const groupsOf = command => [...new Set(flagsOf(command).map(([, {group}]) => group))].map(group => {
		const names = flagsOf(command).filter(([, option]) => option.group === group).map(([name]) => name);
		const all = group === undefined ? [...command.arguments, ...names] : names;
		return {group, rows: all.map(name => optionRow(name, command.options[name], command))};
	});

	const sections = commands.flatMap(command => {
		const {name, summary, examples, arguments: positional} = command;
		const groups = groupsOf(command).filter(({group}) => group !== generalGroup);
		if (!groups.some(({group}) => group === undefined) && positional.length > 0) {
			groups.unshift({rows: positional.map(each => optionRow(each, command.options[each], command))});
		}

		const usage = ['ckptop', name, '[options]', ...positional.map(each => usageOf(command, each))];
		const hasResult = functions.some(([, {definition}]) => definition.name === name);
		return [
			`## ${name}`,
			[
				`${prose(summary)}.`,
				commandAliases[name] && `Also called ${code(commandAliases[name])}.`,
				hasResult && `It can print [JSON](results.md)${command.isJsonInPipe ? ', and does in a pipe' : ''}.`,
			].filter(Boolean).join(' '),
			fenced('sh', [usage.join(' '), '', ...examples]),
			...groups.map(({group = 'Option', rows}) => table(headings.with(0, prose(group)), rows)),
		];
	});
	return [
		'# Commands',
		'`ckptop COMMAND --help` prints the same. Any option can have a default in the [settings file](settings.md).',
		...Object.keys(commandGroups).map(title => table([title, 'Does'], commands
			.filter(({name}) => groupOf(name) === title)
			.map(({name, summary}) => [`[${code(name)}](#${name})`, prose(summary)]))),
		proseAbout('commands'),
		'## Options of every command',
		table(headings, groupsOf(commands[0]).find(({group}) => group === generalGroup).rows),
		...sections,
	];
}

/** A type as Markdown, with links to the named types in it. An object without a name gets `fallbackName`, if any. */
function describe(type, fallbackName) {
	if (type.aliasSymbol?.name === 'Partial' && type.aliasTypeArguments[0].aliasSymbol) {
		return `optionally ${describe(type.aliasTypeArguments[0])}`;
	}

	const name = (type.aliasTypeArguments ? undefined : type.aliasSymbol?.name) ?? fallbackName;
	const members = type.isUnion() ? type.types.filter(member => !(member.flags & ts.TypeFlags.Undefined)) : [];
	if (members.length > 0) {
		const words = members.map(member =>
			member.flags & ts.TypeFlags.BooleanLiteral ? 'boolean' : describe(member, fallbackName));
		// The compiler's own order depends on which file it happened to read first.
		return [...new Set(words)].toSorted((a, b) => (a === 'null') - (b === 'null') || (a < b ? -1 : 1)).join(' | ');
	}

	if (checker.isTupleType(type)) {
		return `(${checker.getTypeArguments(type).map(item => describe(item)).join(', ')})`;
	}

	if (checker.isArrayType(type)) {
		const item = describe(checker.getTypeArguments(type)[0]);
		return `list of ${item.includes(' | ') && !item.startsWith('{') ? `(${item})` : item}`;
	}

	if (!(type.flags & (ts.TypeFlags.Object | ts.TypeFlags.Intersection))) {
		return type.isStringLiteral() ? code(`"${type.value}"`) : checker.typeToString(type);
	}

	if (type.getProperties().length === 0) {
		return type.getStringIndexType() ? `{name: ${describe(type.getStringIndexType())}}` : '{}';
	}

	if (name !== undefined) {
		namedTypes.set(name, type);
		return `[${name}](#${name.toLowerCase()})`;
	}

	return type.isIntersection()
		? type.types.map(member => describe(member)).filter(text => text !== '{}').join(' & ')
		: `{${keysOf(type).map(([key, text]) => `${key}: ${text}`).join(', ')}}`;
}

function keysOf(type, base) {
	return type.getProperties().filter(({name}) => !base?.getProperty(name)).map(symbol => [
		code(symbol.name + (symbol.flags & ts.SymbolFlags.Optional ? '?' : '')),
		describe(checker.getTypeOfSymbol(symbol)),
		commentOf(symbol),
	]);
}

function resultsPage() {
	const declaredType = name => checker.getDeclaredTypeOfSymbol(checker.getAliasedSymbol(exportCalled(name)));
	const rows = functions.filter(([name]) => name !== 'watch').map(([name, {definition}]) => {
		const signature = checker.getTypeOfSymbol(exportCalled(name)).getCallSignatures().at(-1);
		const result = checker.getAwaitedType(signature.getReturnType());
		return [code(definition.name), describe(result, `${capitalised(name)}Result`)];
	});
	const events = declaredType('WatchEvent').types.map(event => {
		const keys = keysOf(event).filter(([key]) => key !== '`time`');
		const others = keys.filter(([key]) => key !== '`event`');
		const text = event.getProperty('pinned')
			? describe(declaredType('SaveResult'))
			: others.map(([key, type]) => `${key}: ${type}`).join(', ');
		return [keys.find(([key]) => key === '`event`')[1], text];
	});
	const sections = new Map();
	// This also visits the types that are met on the way.
	for (const [name, type] of namedTypes) {
		const base = ['WriteResult', 'SaveResult'].find(other => other !== name
			&& namedTypes.get(other).getProperties().every(symbol => type.getProperty(symbol.name)));
		const keys = keysOf(type, base && namedTypes.get(base));
		sections.set(name, [
			`## ${name}`,
			type.aliasSymbol?.name === name && commentOf(type.aliasSymbol),
			base && `The keys of ${describe(namedTypes.get(base))}${keys.length > 0 ? ', and these:' : '.'}`,
			keys.length > 0 && table(['Key', 'Type', 'Means'], keys),
		]);
	}

	return [
		'# JSON results',
		'What a command prints with `--json`, and what its function in the [library](library.md) resolves to. A key '
		+ 'with `?` is absent where it does not apply. `{name: …}` is an object with any keys, and `(…)` a list of '
		+ 'fixed length.',
		'## By command',
		table(['Command', 'Result'], rows),
		'## The events of watch',
		'`watch` prints one object a line. Each has `event`, `time` and these keys:',
		table(['`event`', 'Keys'], events.toSorted((a, b) => a[0] < b[0] ? -1 : 1)),
		...[...sections.keys()].toSorted().flatMap(name => sections.get(name)),
	];
}

function settingsPage() {
	const rows = commands.filter(({name}) => name !== 'completion').map(command => [
		`[${code(`[${command.name}]`)}](commands.md#${command.name})`,
		[...settingKeysOf(command).keys()].map(key => code(key)).join(', '),
	]);
	return [
		proseAbout('settings'),
		`${perCallOptions.map(name => code(name)).join(', ')} cannot be set, and must be given each time.`,
		table(['Table', 'Keys'], rows),
	];
}

function errorsPage() {
	return [
		'# Error codes',
		'With `--json`, a failure prints one object on stdout, as well as its message on stderr:',
		fenced('json', ['{"path":"/data/hf","needed":1606053,"free":912680,"code":"not-enough-disk","message":"…"}']),
		'`code` is stable, and `message` is for people. The other keys depend on the code; the '
		+ '[library](library.md#errors) has them in `fields`. If the system refuses a file operation, the code is its '
		+ 'errno name, such as `EACCES`.',
		'A verdict of damage from `verify`, a difference from `diff` and a save that `prune --only` spares are '
		+ 'results, so they print their usual JSON, with exit status 1.',
		...Object.entries(errorCodes).flatMap(([title, codes]) =>
			[`## ${title}`, table(['Code', 'Means'], Object.entries(codes).map(([key, text]) => [code(key), text]))]),
	];
}

function libraryPage() {
	const callOptions = checker.getDeclaredTypeOfSymbol(checker.getAliasedSymbol(exportCalled('CallOptions')));
	return [
		'# The library',
		'Install the npm package in your project. It is an ES module with type declarations. It starts threads and '
		+ 'processes from its own files, so keep it external if you bundle. '
		+ 'The wheel has [the same for Python](#python).',
		fenced('js', [
			'import {CkptopError, exportModel, latest, watch} from \'ckptop\';',
			'',
			'const {path} = await latest(\'run\', {best: true});',
			'try {',
			'\tawait exportModel(path, \'model\', {dtype: \'bfloat16\', onProgress: console.log});',
			'} catch (error) {',
			'\tif (!(error instanceof CkptopError && error.code === \'destination-exists\')) throw error;',
			'}',
			'',
			'await watch(\'run\', {signal: AbortSignal.timeout(3_600_000), onEvent: console.log});',
		]),
		'Each command is a function. It takes the command\'s arguments in order, then an object of options, and '
		+ 'resolves to what [`--json` prints](results.md). It prints nothing, and leaves signals, the exit status and '
		+ '`process.env` alone. Tensors are read in worker threads, and metadata in the calling thread.',
		'## Functions',
		table(['Function', 'Command'], functions.map(([name, {definition}]) => [
			code(`${name}(${[...definition.arguments, 'options'].join(', ')})`),
			`[${code(definition.name)}](commands.md#${definition.name})`,
		])),
		'`watch` goes on until `signal` is aborted, and then resolves. Each function\'s `definition` has its name, '
		+ 'arguments and options as data.',
		'## Options',
		'An option has its flag\'s name in camel case: `--max-shard-size 5GB` is `maxShardSize: \'5GB\'`, and '
		+ '`--no-verify` is `verify: false`. Options are checked as on the command line, and have the same defaults '
		+ 'from the environment and the [settings file](settings.md). Every function also takes these:',
		table(['Option', 'Does'], callOptions.getProperties().map(symbol => [code(symbol.name), commentOf(symbol)])),
		'## Errors',
		'A function rejects only with a `CkptopError`. Damage that `verify` finds, or a difference that `diff` '
		+ 'finds, is a result.',
		table(['Property', 'Holds'], [
			['`code`', 'An [`ErrorCode`](errors.md). An aborted call gives `cancelled`'],
			['`message`', 'For people. It writes an option as `{overwrite}` or `{to: \'dcp\'}`'],
			['`fields`', 'What describes the error to a program, such as `path`'],
			['`options`', 'The names of the options that the message mentions'],
		]),
		proseAbout('python'),
	];
}

const pages = {
	commands: commandsPage(),
	settings: settingsPage(),
	results: resultsPage(),
	errors: errorsPage(),
	library: libraryPage(),
};
for (const [name, blocks] of Object.entries(pages)) {
	const file = `docs/reference/${name}.md`;
	const text = ['<!-- Written by scripts/reference.js. -->', ...blocks.filter(Boolean)].join('\n\n') + '\n';
	if (!process.argv.includes('--check')) {
		fs.writeFileSync(file, text);
	} else if (!fs.existsSync(file) || fs.readFileSync(file, 'utf8') !== text) {
		console.error(`${file} is out of date. Run: node scripts/reference.js`);
		process.exitCode = 1;
	}
}
