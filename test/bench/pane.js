import {spawn} from 'node:child_process';
import {once} from 'node:events';
import fs from 'node:fs';
import process from 'node:process';
import {setTimeout} from 'node:timers/promises';
import {stripVTControlCharacters} from 'node:util';
import {join} from 'shlex';
import {signalProcess} from '../helpers/processes.js';

/** The app on a 160 × 50 pseudo-terminal from util-linux's `script`, so that its output is timed as it arrives. */
export class Pane {
	constructor({root, env}, {flags = [], nodeFlags = [], program}) {
		const words = [process.execPath, ...nodeFlags, program, root, '--jobs', '2', ...flags];
		this.program = program;
		this.output = '';
		this.since = performance.now();
		this.child = spawn('script', ['-qefc', `stty cols 160 rows 50; exec ${join(words)}`, '/dev/null'], {
			env: {...process.env, LC_ALL: 'C.UTF-8', ...env},
			stdio: ['pipe', 'pipe', 'inherit'],
		});
		this.child.stdout.setEncoding('utf8').on('data', text => {
			// The app moves the cursor to each line that it repaints, and clears it.
			this.output += stripVTControlCharacters(text.replaceAll('\u001B[2K', '\n'));
		});
	}

	get pid() {
		return Number.parseInt(fs.readFileSync(`/proc/${this.child.pid}/task/${this.child.pid}/children`, 'utf8'), 10);
	}

	get rss() {
		return 1024 * Number(/VmRSS:\s*(\d+)/.exec(fs.readFileSync(`/proc/${this.pid}/status`, 'utf8'))[1]);
	}

	/** Processor seconds so far, with those of the children that have ended. */
	get cpu() {
		const fields = fs.readFileSync(`/proc/${this.pid}/stat`, 'utf8').split(') ')[1].split(' ');
		return fields.slice(11, 15).reduce((sum, ticks) => sum + (ticks / 100), 0);
	}

	get hasJob() {
		return fs.readFileSync(`/proc/${this.pid}/task/${this.pid}/children`, 'utf8') !== '';
	}

	/** Forgets what has been drawn, and restarts the clock. */
	reset() {
		this.output = '';
		this.since = performance.now();
	}

	press(key) {
		this.reset();
		this.child.stdin.write(key);
	}

	/** Seconds from the start, the last key or the last reset until `pattern` is drawn. */
	async drawn(pattern) {
		const signal = AbortSignal.timeout(120_000);
		while (!pattern.test(this.output)) {
			// eslint-disable-next-line no-await-in-loop
			await once(this.child.stdout, 'data', {signal});
		}

		return (performance.now() - this.since) / 1000;
	}

	/** Waits until the app has had no child for three seconds. */
	async settled() {
		for (let quiet = 0; quiet < 30; quiet = this.hasJob ? 0 : quiet + 1) {
			// eslint-disable-next-line no-await-in-loop
			await setTimeout(100);
		}
	}

	signal(name) {
		signalProcess(this.pid, name, this.program);
	}

	async close() {
		this.signal('SIGTERM');
		await once(this.child, 'close');
	}
}
