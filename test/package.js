// Installs ckptop in each of the ways that the readme gives, outside the checkout, and uses each installation.
// It needs Linux, git, tmux and Python. The git URL installs the last commit, not the working tree.
// Arguments pick the ways by a word in their names, such as `tarball` or `pip`.
import assert from 'node:assert/strict';
import {execFileSync} from 'node:child_process';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import process from 'node:process';
import which from 'which';
import {fixture, sha256} from './helpers/scratch.js';
import {until} from './helpers/watcher.js';
import {startBucket} from './storage/helpers/bucket.js';

const root = path.join(import.meta.dirname, '..');
const scratch = fs.mkdtempSync(path.join(os.tmpdir(), 'ckptop-package-'));
const inScratch = (...names) => path.join(scratch, ...names);
const run = (program, argv, options) => execFileSync(program, argv, {cwd: scratch, encoding: 'utf8', ...options});
const model = fixture('dcp-fsdp2');
const config = path.join(model.root, model.config);
const isWanted = name => process.argv.length === 2 || process.argv.slice(2).some(word => name.includes(word));

const installers = {
	'the npm tarball': () => installWithNpm(root, 'tarball'),
	'a git URL': () => installWithNpm(`git+file://${root}`, 'git'),
	'the wheel, by pip'() {
		run('python3', ['-m', 'venv', 'pip']);
		run(inScratch('pip/bin/pip'), ['install', '--quiet', builtWheel()]);
		return {program: inScratch('pip/bin/ckptop'), checkLibrary: checkPython};
	},
	'the wheel, by uv'() {
		const places = {UV_TOOL_DIR: inScratch('uv/tools'), UV_TOOL_BIN_DIR: inScratch('uv/bin')};
		const env = {...process.env, ...places, UV_PYTHON: inScratch('pip/bin/python')};
		run('python3', ['-m', 'venv', 'pip']);
		run(inScratch('pip/bin/pip'), ['install', '--quiet', 'uv']);
		run(inScratch('pip/bin/uv'), ['tool', 'install', '--quiet', builtWheel()], {env});
		return {program: inScratch('uv/bin/ckptop')};
	},
	'the executable'() {
		const name = process.arch === 'x64' ? 'ckptop' : 'ckptop-arm64';
		fs.copyFileSync(path.join(root, 'release', name), inScratch('ckptop'));
		return {program: inScratch('ckptop')};
	},
};

try {
	for (const [name, install] of Object.entries(installers).filter(([name]) => isWanted(name))) {
		const {program, hasNode, checkLibrary} = install();
		const home = fs.mkdtempSync(inScratch('use-'));
		const env = {PATH: hasNode ? process.env.PATH : home, XDG_STATE_HOME: home, LC_ALL: 'C.UTF-8'};
		checkExport(program, home, env);
		// eslint-disable-next-line no-await-in-loop
		await checkApp(program, home, env);
		console.log(`${name}: it exports what save_pretrained writes, and its app verifies a checkpoint`);
		if (checkLibrary) {
			// eslint-disable-next-line no-await-in-loop
			await checkLibrary(home, env);
			console.log(`${name}: its library exports the same, and its types catch a wrong call`);
		}
	}
} finally {
	fs.rmSync(scratch, {recursive: true, force: true, maxRetries: 5});
}

function installWithNpm(source, prefix) {
	const tarball = run('npm', ['pack', '--silent', source]).trim().split('\n').at(-1);
	run('npm', ['install', '--global', '--prefix', prefix, '--no-audit', '--no-fund', `./${tarball}`]);
	const project = inScratch(prefix, 'lib');
	assert.ok(!fs.existsSync(path.join(project, 'node_modules/ckptop/node_modules')), 'It installed dependencies.');
	const checkLibrary = async (home, env) => checkJavaScript(project, home, env);
	return {program: inScratch(prefix, 'bin/ckptop'), hasNode: true, checkLibrary};
}

function builtWheel() {
	const {version} = JSON.parse(fs.readFileSync(path.join(root, 'package.json')));
	return path.join(root, 'release', `ckptop-${version}-py3-none-any.whl`);
}

function checkExport(program, home, env) {
	run(program, ['export', model.source, path.join(home, 'model'), '--config', config], {env});
	assertExported(path.join(home, 'model'));
}

function assertExported(directory) {
	assert.equal(sha256(fs.readFileSync(path.join(directory, 'model.safetensors'))), model.save_pretrained.sha256);
}

/** Compiles and runs a program beside the installed package, where neither our dependencies nor Node's types are. */
async function checkJavaScript(project, home, env) {
	fs.copyFileSync(path.join(import.meta.dirname, 'consumers/consumer.mts'), path.join(project, 'consumer.mts'));
	const settings = ['--strict', '--module', 'nodenext', '--target', 'es2022'];
	const compiler = path.join(root, 'node_modules/typescript/bin/tsc');
	run(process.execPath, [compiler, ...settings, 'consumer.mts'], {cwd: project, stdio: 'inherit'});

	const bucket = await startBucket();
	const words = [await bucket.upload(model.source), config, path.join(home, 'by-library'), path.join(home, 'run')];
	const bucketSettings = Object.fromEntries(Object.entries(process.env).filter(([name]) => name.startsWith('AWS_')));
	// Threads and child processes must not inherit the flags that make this a program on the command line.
	const script = 'const {use} = await import("./consumer.mjs"); await use(...process.argv.slice(1));';
	const options = {cwd: project, env: {...env, ...bucketSettings}};
	assert.equal(run(process.execPath, ['--input-type=module', '--eval', script, ...words], options), '');
	assertExported(words[2]);
}

function checkPython(home, env) {
	const python = inScratch('pip/bin/python');
	fs.copyFileSync(path.join(import.meta.dirname, 'consumers/consumer.py'), inScratch('consumer.py'));
	run(python, ['-m', 'pip', 'install', '--quiet', 'mypy']);
	run(python, ['-m', 'mypy', '--strict', 'consumer.py'], {stdio: 'inherit'});
	run(python, ['consumer.py', model.source, config, path.join(home, 'by-library'), path.join(home, 'run')], {env});
	assertExported(path.join(home, 'by-library'));
}

// The app verifies in a child process, which reads on worker threads, so a verdict shows that all of those start.
async function checkApp(program, home, env) {
	fs.cpSync(fixture('sharded').source, path.join(home, 'run/micro_2'), {recursive: true});
	const server = ['-u', '-f', '/dev/null', '-S', path.join(home, 'tmux')];
	const tmux = (...argv) => run(which.sync('tmux'), [...server, ...argv], {env});
	tmux('new-session', '-d', '-x', '100', '-y', '24', program, path.join(home, 'run'));
	try {
		const screen = () => tmux('capture-pane', '-p');
		await until(() => /micro_2 .*✔ ok/.test(screen()), () => `The app showed no verdict:\n${screen()}`);
	} finally {
		tmux('kill-server');
	}
}
