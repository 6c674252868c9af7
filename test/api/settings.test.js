import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {ckptop, ckptopJson, refuses} from '../helpers/cli.js';
import {runWith} from '../helpers/saves.js';
import {makeTree} from '../helpers/tree.js';
import {invoke} from '#source/api/define/invoke.js';
import {loadAllCommands, loadCommand} from '#source/cli/commands/index.js';
import {environment, withEnvironment} from '#source/core/environment.js';
import {list} from '#source/index.js';
import {runChild} from '#source/watch/jobs/child.js';

const fileWith = (t, text) => path.join(makeTree(t, {'settings.toml': text}), 'settings.toml');

/** The options that a command would run with, and its variables. */
async function optionsOf(name, given, env = {}) {
	const command = {...await loadCommand(name), run: async options => ({...options, env: environment()})};
	return invoke(command, given, {env, cwd: '/work', allCommands: loadAllCommands});
}

test('a flag wins over the variable, that over the command\'s table, and that over the top', async t => {
	const settings = fileWith(t, 'jobs = 5\nmax-rate = "1MB"\nkeep-last = 2\n[verify]\njobs = 6\n');
	const jobsOf = async (...words) => {
		const {jobs} = await optionsOf(...words);
		return jobs;
	};

	t.like(await optionsOf('latest', {settings}), {jobs: 5, maxRate: 1e6, keepLast: undefined});
	t.is(await jobsOf('verify', {src: 'a', settings}), 6);
	t.is(await jobsOf('verify', {src: 'a', settings}, {CKPTOP_JOBS: '7'}), 7);
	t.is(await jobsOf('verify', {src: 'a', settings, jobs: 8}, {CKPTOP_JOBS: '7'}), 8);
});

test('the file is the named one, the variable\'s or the user\'s, and never one from the working directory', async t => {
	const home = makeTree(t, {
		'ckptop/settings.toml': 'jobs = 11', '.config/ckptop/settings.toml': 'jobs = 12', 'settings.toml': 'colour = 1',
	});
	const env = {HOME: home, XDG_CONFIG_HOME: home};
	const withVariable = {...env, CKPTOP_SETTINGS: fileWith(t, 'jobs = 13')};
	t.like(await optionsOf('latest', {}, env), {jobs: 11});
	t.like(await optionsOf('latest', {}, {...env, XDG_CONFIG_HOME: '.'}), {jobs: 12});
	t.like(await optionsOf('latest', {}, withVariable), {jobs: 13});
	t.like(await optionsOf('latest', {settings: fileWith(t, 'jobs = 14')}, withVariable), {jobs: 14});
	t.deepEqual(await list(home, {cwd: home, env: {XDG_STATE_HOME: makeTree(t)}}), []);
});

test('relative paths count from the file, and the general options are handed down', async t => {
	const settings = fileWith(t, `
		state-dir = "state"
		no-sign-request = true
		[watch]
		auto-export = "../models"
		no-mouse = true`);
	const directory = path.dirname(settings);
	t.like(await optionsOf('watch', {settings, dir: 'run'}), {
		dir: '/work/run',
		autoExport: path.join(directory, '../models'),
		mouse: false,
		env: {CKPTOP_SETTINGS: settings, CKPTOP_STATE_DIR: path.join(directory, 'state'), CKPTOP_NO_SIGN_REQUEST: '1'},
	});
});

test('a setting gives way to a flag that conflicts with it, and is left out where it has no effect', async t => {
	const settings = fileWith(t, 'keep-last = 3\nmetric = "acc"\nsbatch-args = ["-p cpu"]\n[verify]\nslurm = true');
	t.like(await optionsOf('prune', {dir: 'a', settings, only: ['b']}), {keepLast: undefined, metric: 'acc'});
	t.like(await optionsOf('latest', {settings}), {metric: undefined});
	t.like(await optionsOf('latest', {settings, best: true}), {metric: 'acc'});
	t.like(await optionsOf('verify', {src: 'a', settings, detach: true}), {slurm: true, sbatchArgs: ['-p cpu']});
	t.like(await optionsOf('verify', {src: 'a', settings, quick: true}), {slurm: undefined, sbatchArgs: undefined});
});

test('a duty that is set without what it needs is refused, and is not left out', async t => {
	await Promise.all(['prune = true', 'auto-average = "mean"'].map(async duty => {
		const settings = fileWith(t, `[watch]\n${duty}`);
		await t.throwsAsync(optionsOf('watch', {dir: 'a', settings}), {code: 'usage', message: /\(set in .*\) needs/});
	}));

	const settings = fileWith(t, '[watch]\nprune = true');
	t.like(await optionsOf('watch', {dir: 'a', settings, keepLast: 2}), {prune: true, keepLast: 2});
});

test('every switch has an opposite that undoes its setting', async t => {
	const [root, settings] = [runWith(t, 100).root, fileWith(t, 'json = true')];
	const json = await ckptop(['list', root, '--settings', settings]);
	const text = await ckptop(['list', root, '--settings', settings, '--no-json']);
	t.like(JSON.parse(json.stdout), [{step: 100}]);
	t.regex(text.stdout, /^CHECKPOINT/);
});

test('a fault anywhere in the file is a usage error that names it', async t => {
	const faults = [
		['max-rat = 1', {key: 'max-rat', suggestion: 'max-rate'}],
		['[prune]\nkeep_last = 1', {key: 'keep_last', suggestion: 'keep-last'}],
		['[prun]\nkeep-last = 1', {key: '[prun]', suggestion: '[prune]'}],
		['[verify]\nkeep-last = 1', {key: 'keep-last'}],
		['[list]\ndir = "run"', {key: 'dir'}],
		['yes = true', {key: 'yes'}],
		['[export]\noverwrite = true', {key: 'overwrite'}],
		['allow = ["corrupt"]', {key: 'allow'}],
		['jobs = ', {}],
	];
	const root = makeTree(t);
	await Promise.all(faults.map(async ([text, fields]) => {
		const file = fileWith(t, text);
		const error = await ckptopJson(['list', root, '--settings', file], {code: 2});
		t.like(error, {code: 'usage', path: file, ...fields}, text);
	}));
	const noJobs = fileWith(t, 'jobs = 0');
	await refuses(t, ['latest', root, '--settings', noJobs], /0 of jobs in .*toml is invalid/, {code: 2});
	await refuses(t, ['list', root, '--settings', path.join(root, 'absent')], /cannot be read \(ENOENT\)/, {code: 2});
});

test('a job reads no settings, since its parent has settled its options', async t => {
	const {root} = runWith(t, 100);
	const env = {...environment(), CKPTOP_SETTINGS: fileWith(t, '[verify]\nquick = true')};
	const source = path.join(root, fs.readdirSync(root)[0]);
	t.like(await ckptopJson(['verify', source], {env}), {norm: null});
	const {results: [verdict]} = await withEnvironment(env, () => runChild(['verify', source]).outcome);
	t.is(typeof verdict.norm, 'number');
});

test('settings that need each other apply together, and a policy alone does not make the watcher prune', async t => {
	const both = fileWith(t, 'keep-last = 2\n[watch]\nprune = true\nauto-average = "/soup"\naverage-last = 3\n');
	const options = await optionsOf('watch', {settings: both});
	t.like(options, {prune: true, keepLast: 2, autoAverage: '/soup', averageLast: 3});
	t.like(await optionsOf('watch', {settings: fileWith(t, 'keep-last = 2')}), {prune: undefined, keepLast: undefined});
});
