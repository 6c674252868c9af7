import process from 'node:process';
import test from 'ava';
import {runWith} from '../helpers/saves.js';
import {readingPlan} from '#source/engine/plan.js';
import {runPlan} from '#source/engine/run.js';
import {openCheckpoint} from '#source/saves/open.js';

test('small plans share a worker, and nothing of one shows in the next', async t => {
	const {root} = runWith(t, 100, [200, {fault: 'flip'}], 300);
	let started = 0;
	process.on('worker', () => {
		started++;
	});
	const problemsIn = async step => {
		const {weights, fileTable} = openCheckpoint(`${root}/micro_${step}`);
		const plan = readingPlan(weights.map(tensor => ({kind: 'scan', tensor, isWeight: true})), true, [fileTable]);
		const problems = [];
		await runPlan(plan, {jobs: 1}, {phase: 'verify', onProblem: ({status}) => problems.push(status)});
		return problems;
	};

	t.deepEqual([await problemsIn(100), await problemsIn(200), await problemsIn(300)], [[], ['corrupt'], []]);
	t.is(started, 1);
});
