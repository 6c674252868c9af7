import {execFile, spawnSync} from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import process from 'node:process';
import {promisify} from 'node:util';
import {cliPath} from './cli.js';
import {signalProcess} from './processes.js';
import {until} from './watcher.js';

export const hasTmux = spawnSync('tmux', ['-V']).status === 0;

// The shell notes the app's process id, and afterwards its exit status and whether the terminal's modes are as before.
const script = [
	'echo shell prompt; before=$(stty -g)',
	'sh -c \'echo $$ > "$0"; exec "$@"\' "$0" "$@"',
	'echo "exit status $?"; [ "$before" = "$(stty -g)" ] && echo modes restored; exec cat',
].join('\n');

/** The built program in a real tmux, on a server of its own in `home`. */
export class Terminal {
	static async open({home, env}, words, {width = 100, height = 30} = {}) {
		const terminal = new Terminal(fs.mkdtempSync(path.join(home, 'tmux-')));
		const variables = Object.entries({LC_ALL: 'C.UTF-8', NO_COLOR: '', ...env}).map(entry => entry.join('='));
		const app = [process.execPath, cliPath, ...words];
		const command = ['env', ...variables, 'sh', '-c', script, terminal.pidFile, ...app];
		const server = ['-f', '/dev/null', 'start-server', ';', 'set', '-g', 'status', 'off', ';'];
		await terminal.tmux(...server, 'new-session', '-d', '-x', String(width), '-y', String(height), ...command);
		return terminal;
	}

	constructor(directory) {
		this.socket = path.join(directory, 's');
		this.pidFile = path.join(directory, 'pid');
	}

	/** Signals the app, unless it has ended. */
	async signal(name) {
		const pid = await until(() => fs.existsSync(this.pidFile) && fs.readFileSync(this.pidFile, 'utf8'));
		// Until the shell has made way for the app, the path is among its arguments.
		signalProcess(Number(pid), name, cliPath);
	}

	async tmux(...words) {
		const {stdout} = await promisify(execFile)('tmux', ['-u', '-S', this.socket, ...words]);
		return stdout;
	}

	/** Keys by tmux's names for them, such as `Enter`, `C-u` or `j`. */
	async press(...keys) {
		await this.tmux('send-keys', ...keys);
	}

	async type(text) {
		await this.tmux('send-keys', '-l', text);
	}

	/** `isMarked`: as a terminal with bracketed paste sends it, if the app has asked for that. */
	async paste(text, {isMarked}) {
		await this.tmux('set-buffer', text, ';', 'paste-buffer', ...(isMarked ? ['-p'] : []));
	}

	/** `-e` adds the colours. */
	async screen(...flags) {
		return this.tmux('capture-pane', '-p', ...flags);
	}

	/** The value of a tmux format, such as `#{alternate_on}`. */
	async ask(format) {
		const answer = await this.tmux('display-message', '-p', format);
		return answer.trim();
	}

	async resize(width, height) {
		await this.tmux('resize-window', '-x', String(width), '-y', String(height));
	}

	/** Waits for a screen that has all of these texts and patterns, and returns it. */
	async shows(...wanted) {
		return this.waitFor(screen => wanted.every(part => has(screen, part)), wanted.join(' and '));
	}

	async loses(unwanted) {
		return this.waitFor(screen => !has(screen, unwanted), `the end of ${unwanted}`);
	}

	async waitFor(isWanted, description) {
		let screen;
		return until(async () => {
			screen = await this.screen();
			return isWanted(screen) && screen;
		}, () => `Wanted ${description}, but the screen was:\n${screen}`);
	}

	/** Lets the app clean up first, so that it writes nothing after its directory has been removed. */
	async close() {
		try {
			await this.signal('SIGTERM');
			await this.shows('exit status');
		} finally {
			await this.tmux('kill-server');
		}
	}
}

const has = (screen, part) => part instanceof RegExp ? part.test(screen) : screen.includes(part);
