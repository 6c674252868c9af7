// How a test runs a command: with `ckptop`, in this process. The others here are built on it, but for `spawnCkptop` and
// `forkCkptop`, which are for tests in which the process itself is the point.
import {execFile, fork} from 'node:child_process';
import {once} from 'node:events';
import process from 'node:process';
import {fileURLToPath} from 'node:url';
import {stateHome} from './state.js';
import {runCommandLine} from '#source/cli/run.js';

export const cliPath = fileURLToPath(import.meta.resolve('#cli'));

// How much memory the machine has free is no concern of a test, unless it says so.
const variablesWith = env => ({XDG_STATE_HOME: stateHome, ...process.env, CKPTOP_MEMORY_FLOOR: '0', ...env});

// A command blocks its thread while it waits for a bucket, so a server in the test's own thread could not answer it.
const redirectsBucket = name => /^AWS_ENDPOINT_URL|_proxy$/i.test(name);

const collector = () => ({
	text: '',
	write(text) {
		this.text += text;
	},
});

/** Resolves to `{code, stdout, stderr}`, whatever the status. An error that ckptop does not expect is thrown. */
export async function ckptop(words, {env = {}, cwd, nodeOptions} = {}) {
	if (nodeOptions || Object.keys(env).some(name => redirectsBucket(name))) {
		return spawnCkptop(words, {env, cwd, nodeOptions});
	}

	const [stdout, stderr] = [collector(), collector()];
	const host = {stdout, stderr, cwd, env: variablesWith({CKPTOP_DEBUG: '1', ...env})};
	const code = await runCommandLine(words.map(String), host);
	return {code, stdout: stdout.text, stderr: stderr.text};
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

/** As `ckptop`, with the built program in a process of its own. The code of one that was killed is the signal. */
export async function spawnCkptop(words, {env, cwd, nodeOptions = []} = {}) {
	const options = {cwd, maxBuffer: 2 ** 28, env: variablesWith(env)};
	return new Promise(resolve => {
		const argv = [...nodeOptions, cliPath, ...words.map(String)];
		execFile(process.execPath, argv, options, (error, stdout, stderr) => {
			resolve({code: error ? error.code ?? error.signal : 0, stdout, stderr});
		});
	});
}

/** Starts the built program as the app does. `messages` collects what it sends; `ended` resolves to its status. */
export function forkCkptop(t, words) {
	const child = fork(cliPath, words.map(String), {env: variablesWith({CKPTOP_CHILD: '1'})});
	const messages = [];
	child.on('message', message => {
		messages.push(message);
	});
	t.teardown(() => child.kill('SIGKILL'));
	return {child, messages, ended: once(child, 'close').then(([code, signal]) => code ?? signal)};
}
