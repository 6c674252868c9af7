import {execFile, fork} from 'node:child_process';
import {once} from 'node:events';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import process from 'node:process';
import {fileURLToPath} from 'node:url';
import pLimit from 'p-limit';

export const cliPath = fileURLToPath(import.meta.resolve('#cli'));

// Keeps the tests' verdicts out of the real state directory.
const stateHome = fs.mkdtempSync(path.join(os.tmpdir(), 'ckptop-state-'));
process.once('exit', () => fs.rmSync(stateHome, {recursive: true, force: true}));

// The tests of a file all start at once, and each process takes about 100 MiB.
const whenThereIsRoom = pLimit(4);

/** Starts the built program as the app does. `messages` collects what it sends; `ended` resolves to its status. */
export function forkCkptop(t, words) {
	const child = fork(cliPath, words.map(String), {
		env: {
			...process.env, XDG_STATE_HOME: stateHome, CKPTOP_MEMORY_FLOOR: '0', CKPTOP_CHILD: '1',
		},
	});
	const messages = [];
	child.on('message', message => {
		messages.push(message);
	});
	t.teardown(() => child.kill('SIGKILL'));
	return {child, messages, ended: once(child, 'close').then(([code, signal]) => code ?? signal)};
}

/** Runs the built program. Resolves to `{code, stdout, stderr}`, whatever the status. */
export async function ckptop(words, {env, cwd, nodeOptions = []} = {}) {
	const options = {
		cwd,
		maxBuffer: 2 ** 28,
		env: {
			...process.env, XDG_STATE_HOME: stateHome, CKPTOP_MEMORY_FLOOR: '0', ...env,
		},
	};
	return whenThereIsRoom(async () => new Promise(resolve => {
		const argv = [...nodeOptions, cliPath, ...words.map(String)];
		execFile(process.execPath, argv, options, (error, stdout, stderr) => {
			resolve({code: error ? error.code ?? error.signal : 0, stdout, stderr});
		});
	}));
}

/** The JSON result of a command that must end with `code`. */
export async function ckptopJson(words, {code = 0, ...options} = {}) {
	const result = await ckptop([...words, '--json'], options);
	if (result.code !== code) {
		throw new Error(`ckptop ${words.join(' ')} ended with ${result.code}, not ${code}: ${result.stderr}`);
	}

	return JSON.parse(result.stdout);
}

/** Asserts that a command ends with `code`, says something like `pattern`, and shows no stack. */
export async function refuses(t, words, pattern, {code = 1, ...options} = {}) {
	const {code: actual, stderr} = await ckptop(words, options);
	t.is(actual, code, stderr);
	t.regex(stderr, pattern);
	t.notRegex(stderr, /\n {4}at |not expected/);
}
