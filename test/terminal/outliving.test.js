// Jobs that outlive their pane, and the work that interrupted ones keep.
import {spawn} from 'node:child_process';
import {once} from 'node:events';
import fs from 'node:fs';
import path from 'node:path';
import process from 'node:process';
import {openApp, row, terminalTest as test} from '../helpers/app.js';
import {cliPath} from '../helpers/cli.js';
import {readFloats, runWith} from '../helpers/saves.js';
import {Terminal} from '../helpers/tmux.js';
import {ckptop, until} from '../helpers/watcher.js';

const slowly = ['--max-rate', '100KB', '--verify', 'structure'];
const runWithLargeSave = t => runWith(t, 100, [200, {rows: 4_000_000}]);
const exporting = /export micro_200 .*\d+% .*left/;

test('jobs that are left running go on in turn, and the next pane follows and cancels them', async t => {
	const run = runWithLargeSave(t);
	const first = await openApp(t, run, slowly);
	await first.shows(row('micro_200', 'ok'), row('micro_100', 'ok'));
	await first.press('e', 'Enter');
	await first.shows(exporting);
	await first.press('j', 'e', 'Enter');
	await first.shows('+1 more');
	await first.press('q');
	await first.shows('2 jobs are unfinished.', 'Leave running and quit');
	await first.press('d');
	await first.shows('exit status 0');

	const second = await openApp(t, run, slowly);
	await second.shows(exporting);
	await second.press('J');
	// Either record may be found first, and the job that runs is listed first all the same.
	await second.shows(/export +micro_200 .*\n.*export +micro_100 .*waiting: an earlier job is running/);
	await second.press('g');
	await second.shows(/▸.*export +micro_200/);
	await second.press('x');
	await second.shows(/export +micro_200 .*cancelled/, /export +micro_100 .*done/);
	t.deepEqual(fs.readdirSync(`${run.root}-exports`), ['micro_100']);
	t.is(readFloats(`${run.root}-exports/micro_100/model.safetensors`).weight[0], 101);
	t.deepEqual(fs.readdirSync(run.home).filter(name => name.startsWith('.')), []);
});

test('closing tmux leaves a job running, and stopping it from the next pane clears up', async t => {
	const run = runWithLargeSave(t);
	const first = await Terminal.open(run, [run.root, ...slowly]);
	try {
		await first.shows(row('micro_200', 'ok'));
		await first.press('e', 'Enter');
		await first.shows(exporting);
	} finally {
		await first.tmux('kill-server');
	}

	const second = await openApp(t, run, slowly);
	await second.shows(exporting);
	await second.press('q');
	await second.shows('Stop and quit');
	await second.press('y');
	await second.shows('exit status 0');
	t.deepEqual(fs.readdirSync(run.home).filter(name => /^\.|exports/.test(name)), []);
});

test('status shows an automatic export that was left running, and the next watchers adopt it', async t => {
	const run = runWithLargeSave(t);
	const out = path.join(run.home, 'out');
	// Only the exports are slow, since the verdicts are known.
	await ckptop(run, 'watch', run.root, '--once', '--verify-all', '--json');
	const flags = ['--auto-export', out, '--max-rate', '1MB'];
	const first = await Terminal.open(run, [run.root, ...flags]);
	try {
		await first.shows(exporting);
	} finally {
		await first.tmux('kill-server');
	}

	const status = await until(async () => {
		const {stdout} = await ckptop(run, 'status', run.root, '--json');
		return JSON.parse(stdout).jobs.length > 0 && JSON.parse(stdout);
	});
	t.like(status.jobs, [{kind: 'export', subject: 'micro_200', state: 'running'}]);
	t.regex(status.summary, /export micro_200 running \d+%/);

	const pane = await openApp(t, run, flags);
	await pane.shows(exporting);
	await pane.press('q');
	await pane.shows('1 job is unfinished.');
	await pane.press('d');
	await pane.shows('exit status 0');

	const jobsOfOnePass = async () => {
		const {code, stdout} = await ckptop(run, 'watch', run.root, ...flags, '--once', '--json');
		t.is(code, 0);
		return stdout.trim().split('\n').map(line => JSON.parse(line)).filter(({event}) => event === 'job');
	};

	const events = await jobsOfOnePass();
	t.like(events.filter(({state}) => state === 'done' || state === 'failed'), [{name: 'micro_200', state: 'done'}]);
	t.is(new Set(events.map(({id}) => id)).size, 1);
	t.is(readFloats(`${out}/micro_200/model.safetensors`).weight[0], 102);
	t.deepEqual(await jobsOfOnePass(), []);
});

test('SIGTERM keeps the work of an export, which the pane shows and discards', async t => {
	const run = runWith(t, [100, {rows: 20_000_000}]);
	const words = ['export', path.join(run.root, 'micro_100'), path.join(run.home, 'out'), '--max-rate', '20MB'];
	const env = {...process.env, ...run.env, CKPTOP_MEMORY_FLOOR: '0'};
	const child = spawn(process.execPath, [cliPath, ...words], {env, stdio: 'ignore'});
	t.teardown(() => child.kill('SIGKILL'));
	const stagings = () => fs.readdirSync(run.home).filter(name => name.startsWith('.ckptop-staging-'));
	await until(() => stagings().some(name => fs.existsSync(path.join(run.home, name, 'work.json'))));
	child.kill('SIGTERM');
	t.deepEqual(await once(child, 'exit'), [143, null]);

	const app = await openApp(t, run, slowly);
	await app.shows(/export to .*out +interrupted, .* kept/);
	await app.press('J', 'x');
	await app.shows('Discard the');
	await app.press('y');
	await app.shows('No jobs yet.');
	t.deepEqual(stagings(), []);
});
