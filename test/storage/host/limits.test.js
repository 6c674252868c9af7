import {spawnSync} from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import process from 'node:process';
import test from 'ava';
import {ckptop, ckptopJson, cliPath} from '../../helpers/cli.js';
import {copyOfFixture} from '../../helpers/scratch.js';
import {stateHome} from '../../helpers/state.js';
import {makeTree} from '../../helpers/tree.js';
import {memoryNeeded} from '#source/output/headroom.js';
import {copyOf, writingPlan} from '#source/engine/plan.js';
import {findRuns} from '#source/runs/sweep.js';

const onLinux = process.platform === 'linux' ? test : test.skip;

onLinux('under ulimit -v, a job uses the workers that fit, or names the limit and a way round it', t => {
	const {source} = copyOfFixture(t, 'hf-index');
	const verify = (kibibytes, options = '') => {
		const words = [process.execPath, cliPath, 'verify', source, '--jobs', '4', '--json'];
		const env = {...process.env, XDG_STATE_HOME: stateHome, NODE_OPTIONS: options};
		return spawnSync('sh', ['-c', `ulimit -v ${kibibytes}; exec "$@"`, 'sh', ...words], {env, encoding: 'utf8'});
	};

	const {stdout, stderr} = verify(8_000_000);
	t.regex(stdout + stderr, /address-space-limited/);
	t.is(verify(8_000_000, /NODE_OPTIONS=([\w-]+)/.exec(stdout + stderr)[1]).status, 0);
	t.is(verify(16_000_000).status, 0);
});

onLinux('output to a tmpfs counts as memory', t => {
	const plan = writingPlan([{name: 'large', segments: [copyOf({dtype: 'U8', shape: [2 ** 40]})]}], true);
	const neededAt = destination => memoryNeeded({inputs: [], plan}, 1, {destination});
	t.true(neededAt('/dev/shm/absent') > 2 ** 40);
	t.true(neededAt('s3://bucket/absent') < 2 ** 40);
});

test('a config.json past the limit is corrupt', async t => {
	const {source, out} = copyOfFixture(t, 'hf-index');
	fs.truncateSync(path.join(source, 'config.json'), 300_000_000);
	t.like(await ckptopJson(['verify', source], {code: 1}), {status: 'corrupt', problems: [{file: 'config.json'}]});
	const {code, stderr} = await ckptop(['export', source, out]);
	t.is(code, 1);
	t.regex(stderr, /config.json.*over the limit/);
});

test('a search that stops at its depth says so, and does not claim that there is nothing', async t => {
	const root = makeTree(t, {[`${'a/'.repeat(12)}checkpoint-5/`]: ''});
	const {paths, gap} = await findRuns(root);
	t.deepEqual(paths, []);
	t.regex(gap, /too deep/);
	const {stderr} = await ckptop(['list', root]);
	t.regex(stderr, /in the part that was searched/);
});
