import {execFile, spawnSync} from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import process from 'node:process';
import {promisify} from 'node:util';
import {cliPath} from './cli.js';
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
		const variables = Object.entries({LC_ALL: 'C.UTF-8', NO_COLOR: '', ...env}).map(([name, value]) => `${name}=${value}`);
		const command = ['env', ...variables, 'sh', '-c', script, terminal.pidFile, process.execPath, cliPath, ...words];
		await terminal.tmux('-f', '/dev/null', 'start-server', ';', 'set', '-g', 'status', 'off', ';', 'new-session', '-d', '-x', String(width), '-y', String(height), ...command);
		return terminal;
	}

	constructor(directory) {
		this.socket = path.join(directory, 's');
		this.pidFile = path.join(directory, 'pid');
	}

	get pid() {
		return Number(fs.readFileSync(this.pidFile, 'utf8'));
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
		if (!has(await this.screen(), 'exit status')) {
			process.kill(this.pid, 'SIGTERM');
			await this.shows('exit status');
		}

		await this.tmux('kill-server');
	}
}

const has = (screen, part) => part instanceof RegExp ? part.test(screen) : screen.includes(part);
