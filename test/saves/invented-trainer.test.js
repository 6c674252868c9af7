// A trainer is one entry of the table. With nothing else edited, every command knows its saves.
import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {ckptopJson} from '../helpers/cli.js';
import {fixture} from '../helpers/scratch.js';
import {makeTree} from '../helpers/tree.js';
import {trainers} from '#source/saves/table.js';

trainers.unshift({
	name: 'invented',
	label: 'an invented trainer',
	saveName: /^update-(?<step>\d+)$/,
	signature: /^policy\.tensors$/,
	weightsFile: /^policy\.tensors$/,
	files: [[/^policy\.tensors$/, 'weights'], [/^moments\.pt$/, 'optimizer'], [/^score\.json$/, 'trainer-state']],
	trackers: [{file: 'pinned-update', saveNames: text => [text]}],
	missingForResume: has => has(/^score\.json$/) ? [] : ['score.json'],
	readRecord: save => ({metrics: JSON.parse(fs.readFileSync(path.join(save, 'score.json'))), keeps: []}),
	resume: ({path}) => ({flags: ['--from', path]}),
});

test('an invented trainer\'s saves list, verify, pin and prune', async t => {
	const {source} = fixture('hf-trainer');
	const losses = {5: 3, 10: 1, 20: 2, 40: 2, 100: 2};
	const home = makeTree(t, Object.fromEntries([
		['run/pinned-update', 'update-20'],
		...Object.entries(losses).flatMap(([step, loss]) => [
			[`run/update-${step}/policy.tensors`, fs.readFileSync(path.join(source, 'model.safetensors'))],
			[`run/update-${step}/moments.pt`, fs.readFileSync(path.join(source, 'optimizer.pt'))],
			[`run/update-${step}/score.json`, JSON.stringify({val_loss: loss})],
		]),
	]));
	const run = path.join(home, 'run');
	for (const name of fs.readdirSync(run, {recursive: true})) {
		fs.utimesSync(path.join(run, name), 1e9, 1e9);
	}

	const rows = await ckptopJson(['list', run]);
	t.deepEqual(rows.map(({step, metrics}) => [String(step), metrics.val_loss]), Object.entries(losses));
	t.like(await ckptopJson(['verify', path.join(run, 'update-100')]), {status: 'ok', resumable: true, unchecked: []});

	await ckptopJson(['pin', path.join(run, 'update-5')]);
	t.deepEqual(fs.readdirSync(path.join(home, 'run-kept/update-5')), ['moments.pt', 'policy.tensors', 'score.json']);

	await ckptopJson(['prune', run, '--keep-last', 1, '--keep-best', 1, '--yes']);
	const left = fs.readdirSync(run).filter(name => name !== 'update-5');
	t.deepEqual(left, ['pinned-update', 'update-10', 'update-100', 'update-20']);
});
