import {execFileSync} from 'node:child_process';
import test from 'ava';
import {averageCommand} from '#source/api/average.js';
import {argumentsOf, formatCommandLine} from '#source/api/define/command-line.js';
import {resolveOptions} from '#source/api/define/resolve.js';
import {exportCommand} from '#source/api/export.js';
import {buildProgram, loadSubcommand, subcommands} from '#source/cli/program.js';
import {withEnvironment} from '#source/core/environment.js';
import {jobArguments} from '#source/watch/jobs/arguments.js';

test('a shell turns a printed command line back into the same words', t => {
	const words = ['a b', 'it\'s', '"$HOME"', '`id`', '*', '~', '', 'é漢', 'line\nbreak', '\u001B[2J\'\\', '\u202Eexe'];
	const line = formatCommandLine(words);
	t.notRegex(line, /[\p{Cc}\u202E]/u);
	const script = String.raw`ckptop() { printf '%s\0' "$@"; }; ${line}`;
	t.deepEqual(execFileSync('bash', ['-c', script], {encoding: 'utf8'}).split('\0').slice(0, -1), words);
});

test('a job is given the limits of the app, and no flag for a default', t => {
	const request = {src: '/a', dst: '/b'};
	const defaults = withEnvironment({}, () => resolveOptions(exportCommand, request));
	const line = (limits, variables = {}) =>
		withEnvironment(variables, () => jobArguments(exportCommand, request, limits).join(' '));
	t.is(line(defaults), 'export /a /b');
	t.is(line({
		jobs: 99, maxRate: 5, memoryFloor: 0, allowLarge: true, offRoot: true, verify: 'structure', stallAfter: 5,
	}), 'export /a /b --jobs 99 --max-rate 5 --memory-floor 0 --allow-large --off-root');
	t.is(
		line(defaults, {CKPTOP_MEMORY_FLOOR: '0', CKPTOP_ALLOW_LARGE: '1'}),
		'export /a /b --memory-floor 1073741824 --no-allow-large',
		'The job inherits the variables, which the app\'s own flags have overruled.',
	);
});

function sampleOf({type, default: byDefault}) {
	const samples = {
		switch: byDefault !== true, text: '-a b', path: '/x y', integer: 77, number: 0.5, size: 12, scores: {a: 1},
	};
	const sample = type.choices?.at(-1) ?? samples[type.kind];
	return type.list && type.kind !== 'scores' ? [sample, sample] : sample;
}

test('every option of every command comes back from its command line as it went in', async t => {
	const commands = await Promise.all(subcommands.map(name => loadSubcommand(name)));
	const cases = commands.flatMap(command => Object.keys(command.options).map(name => ({command, name})));
	await Promise.all(cases.map(async ({command, name}) => {
		const {options} = command;
		const names = [...command.arguments, name];
		const sample = Object.fromEntries(names.map(each => [each, sampleOf(options[each])]));
		const values = name === 'sbatchArgs' ? {...sample, sbatchArgs: ['--time=5', '-p "a b"']} : sample;
		let given;
		const program = await buildProgram(each => each === command.name, {
			action(_, parsed) {
				given = parsed;
			},
		});
		await program.parseAsync(withEnvironment({}, () => argumentsOf(command, values)), {from: 'user'});
		const parsed = from => names.map(each => options[each].type.parse(from[each], '/'));
		const first = command.isRepeatable ? {[names[0]]: given[names[0]][0]} : {};
		t.deepEqual(parsed({...given, ...first}), parsed(values), `${command.name} ${name}`);
	}));
	t.true(cases.length > 200);
});

test('the options that a definition refers to exist', async t => {
	const commands = await Promise.all(subcommands.map(name => loadSubcommand(name)));
	const known = new Set(commands.flatMap(({options}) => Object.keys(options)));
	const referred = commands.flatMap(({options}) =>
		Object.values(options).flatMap(({conflicts = [], needs = []}) => [...conflicts, ...needs]));
	t.deepEqual(referred.filter(name => !known.has(name)), []);
});

test('a form\'s text is taken as it was typed', t => {
	const words = argumentsOf(averageCommand, {checkpoints: ['/a', '/b'], output: '/c', weights: '1,2', raw: false});
	t.is(words.join(' '), 'average --checkpoints /a /b --output /c --weights 1,2');
});
