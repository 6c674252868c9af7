// The manual's links lead somewhere, the options that it names exist, and its first commands print what it shows.
import fs from 'node:fs';
import path from 'node:path';
import process from 'node:process';
import test from 'ava';
import {split} from 'shlex';
import {makeTree} from './helpers/tree.js';
import {buildProgram, subcommands} from '#source/cli/program.js';
import {runCommandLine} from '#source/cli/run.js';

const root = path.join(import.meta.dirname, '..');
const pages = [
	...fs.readdirSync(root),
	...fs.readdirSync(path.join(root, 'docs'), {recursive: true}).map(name => path.join('docs', name)),
].filter(name => name.endsWith('.md'));

const read = page => fs.readFileSync(path.resolve(root, page), 'utf8');
const codeBlock = /^```(\w*)\n(.*?)^```$/gms;
const proseOf = page => read(page).replaceAll(codeBlock, '');

/** As GitHub makes them. */
const anchorsOf = page => [...proseOf(page).matchAll(/^#+ (.*)/gm)]
	.map(([, title]) => title.toLowerCase().replaceAll(/[^\w -]/g, '').replaceAll(' ', '-'));

/** The commands of a page's `sh` and `console` blocks. Those of a `console` block have their output. */
function commandsOf(page) {
	return [...read(page).matchAll(codeBlock)].flatMap(([, language, text]) => {
		if (language === 'console') {
			return [...text.matchAll(/^\$ (.*)\n((?:(?!\$ ).*\n)*)/gm)].map(([, line, output]) => ({line, output}));
		}

		return language === 'sh' ? text.replaceAll('\\\n', '').split('\n').map(line => ({line})) : [];
	}).map(({line, output}) => ({line: line.replace(/ +# .*/, ''), output}));
}

test('every link leads to a file, and to a heading in it', t => {
	const broken = pages.flatMap(page => [...proseOf(page).matchAll(/]\((?!https?:)([^)#]*)(?:#([^)]*))?\)/g)]
		.filter(([, file, anchor]) => {
			const target = path.resolve(root, file === '' ? page : path.join(path.dirname(page), file));
			return !fs.existsSync(target) || (anchor !== undefined && !anchorsOf(target).includes(anchor));
		})
		.map(([link]) => `${page}: ${link}`));
	t.deepEqual(broken, []);
});

test('the readme links to every page', t => {
	t.deepEqual(pages.filter(page => page !== 'readme.md' && !read('readme.md').includes(`(${page})`)), []);
});

test('every command in the manual has only options that exist', async t => {
	const {commands} = await buildProgram(() => true);
	const lines = pages.flatMap(page => commandsOf(page)).map(({line}) => line);
	const unknown = lines.filter(line => line.startsWith('ckptop ')).flatMap(line => {
		const words = line.replaceAll(/'[^']*'|"[^"]*"/g, '').split(' | ')[0].split(/\s+/);
		const name = subcommands.includes(words[1]) ? words[1] : 'watch';
		const flags = new Set(commands.find(command => command.name() === name).options.map(({long}) => long));
		return words.filter(word => /^--[a-z-]+$/.test(word) && !flags.has(word)).map(word => `${line}: ${word}`);
	});
	t.deepEqual(unknown, []);
});

/** Runs a command as on a terminal. A watcher is stopped once it has reported a good save. */
async function run(words, env) {
	const stop = new AbortController();
	let output = '';
	const write = text => {
		output += text;
		if (/"event":"checkpoint".*"status":"ok"/.test(text)) {
			stop.abort();
		}
	};

	// A slow machine would also log the progress.
	const stderr = {write: text => /^[\w ]+ {2}\[[#-]+]/.test(text) || write(text)};
	const code = await runCommandLine(words, {stdout: {write, isTTY: true}, stderr, env, signal: stop.signal});
	return {code, output};
}

/** `…` stands for anything, and a duration for any other. */
function patternOf(shown) {
	const text = shown.replaceAll(/[$()*+.?[\\\]^{|}]/g, String.raw`\$&`);
	const loose = text.replaceAll(/…\n?/g, '[^]*').replaceAll(/in \d+\\\.\d s$/gm, String.raw`in [\d.]+ s`);
	return new RegExp(`^${loose}$`);
}

test('the commands of getting started and of the readme work on the files of the demo', async t => {
	t.timeout(900_000);
	const home = fs.realpathSync(makeTree(t, {}));
	const env = {...process.env, CKPTOP_STATE_DIR: path.join(home, 'state'), CKPTOP_MEMORY_FLOOR: '0'};
	process.chdir(home);
	t.teardown(() => process.chdir(root));
	// The tests in test/terminal open the demo's app.
	const commands = [...commandsOf('docs/getting-started.md'), ...commandsOf('readme.md')]
		.filter(({line}) => /^(?:cd|ckptop) /.test(line) && line !== 'ckptop demo');
	t.true(commands.length > 15);
	for (const {line, output: shown = '…'} of commands) {
		const [program, ...words] = split(line);
		if (program === 'cd') {
			process.chdir(words[0]);
			continue;
		}

		// eslint-disable-next-line no-await-in-loop -- Each command finds what those before it left.
		const {code, output} = await run(words, env);
		const isFailure = /: corrupt$|^ckptop: |^Not ready: /m.test(shown);
		t.is(code, isFailure ? 1 : 0, `${line}\n${output}`);
		t.regex(output.replaceAll(home, '/data'), patternOf(shown), `The output of ${line}`);
	}
});
