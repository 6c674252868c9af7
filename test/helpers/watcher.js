import {spawn} from 'node:child_process';
import {once} from 'node:events';
import process from 'node:process';
import readline from 'node:readline';
import {setTimeout} from 'node:timers/promises';
import * as cli from './cli.js';

// Jobs run at the lowest priority, so on a loaded machine they take many times as long.
const patience = Number(process.env.CKPTOP_TEST_PATIENCE ?? 180) * 1000;

/** Runs the built program with the state directory of `run`. */
export const ckptop = async ({env}, ...words) => cli.ckptop(words, {env});
export const ckptopJson = async ({env}, ...words) => cli.ckptopJson(words, {env});

/** Resolves to the first truthy answer. If none comes, the error includes what `describe` returns. */
export async function until(ask, describe = () => '') {
	const deadline = Date.now() + patience;
	/* eslint-disable no-await-in-loop */
	while (Date.now() < deadline) {
		const answer = await ask();
		if (answer) {
			return answer;
		}

		await setTimeout(40);
	}
	/* eslint-enable no-await-in-loop */

	throw new Error(`Gave up waiting. ${describe()}`);
}

/** Starts `watch --json` on a run. */
export function startWatcher(t, run, ...flags) {
	return startEvents(t, run, ['watch', run.root, ...flags]);
}

/** Starts a command that prints events. A pattern is an object of the values, or regular expressions, to look for. */
export function startEvents(t, {env}, words) {
	const child = spawn(process.execPath, [cli.cliPath, ...words, '--json'], {
		// The saves of a test are too small to need a second worker.
		env: {...process.env, CKPTOP_JOBS: '1', ...env},
		stdio: ['ignore', 'pipe', 'inherit'],
	});
	const closed = once(child, 'close');
	const events = [];
	readline.createInterface({input: child.stdout}).on('line', line => {
		events.push(JSON.parse(line));
	});

	const matching = pattern => events.filter(event => matches(event, pattern));
	const stop = async () => {
		child.kill('SIGTERM');
		const [status] = await closed;
		return status;
	};

	t.teardown(stop);
	return {
		pid: child.pid,
		matching,
		stop,
		/** The first event that matches. */
		async event(pattern) {
			const seen = () => events.map(event => summaryOf(event)).join('\n');
			const describe = () => `No ${JSON.stringify(pattern)} in:\n${seen()}`;
			return until(() => matching(pattern)[0], describe);
		},
	};
}

function matches(event, pattern) {
	return Object.entries(pattern).every(([key, wanted]) =>
		wanted instanceof RegExp ? wanted.test(event[key]) : event[key] === wanted);
}

function summaryOf({event, kind, name, status, state, message}) {
	return [event, kind, name, status, state, message].filter(Boolean).join(' ');
}
