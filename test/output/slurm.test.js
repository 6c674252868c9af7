// The expected values are from the manuals of sbatch and squeue. test/slurm tries the same against a real Slurm.
import test from 'ava';
import {clustersIn, findReservedOption} from '#source/output/slurm/sbatch-options.js';
import {hasJobEnded, hasMoved, isStuck} from '#source/output/slurm/client.js';

test('an option that would break the jobs is found in every spelling that getopt accepts', t => {
	const spellings = {
		'--quiet': ['--quiet', '--qui', '-Q', '-vQ'],
		'--array': ['--array=1-3', '--arr=1-3', '-a1-3', '-Ha'],
		'--wait': ['--wait', '-W'],
		'--test-only': ['--test-only', '--test'],
	};
	for (const [option, words] of Object.entries(spellings)) {
		t.deepEqual(words.map(word => findReservedOption(['--time=5', word])?.long), words.map(() => option));
	}
});

test('options that only resemble those are let through', t => {
	const words = ['--wait-all-nodes=1', '--qos=low', '-qlow', '-pQuick', '--account=a', '--exclusive', '-Jeval'];
	t.is(findReservedOption(words), undefined);
});

test('the clusters are read from either form of the option', t => {
	const lines = [['--clusters=a,b'], ['--clusters', 'a,b'], ['-Ma,b'], ['-M', 'a,b']];
	t.deepEqual(lines.map(words => clustersIn(words)), lines.map(() => 'a,b'));
	t.is(clustersIn(['--cluster-constraint=fast']), undefined);
});

test('a job that another cluster has started has not ended', t => {
	const entry = {state: 'REVOKED', reason: 'None'};
	t.deepEqual([hasJobEnded(entry), isStuck(entry), hasMoved(entry)], [false, false, true]);
});

test('a job that Slurm holds after a failure is stuck, but one that its user holds is not', t => {
	t.true(isStuck({state: 'SPECIAL_EXIT', reason: 'JobHeldUser'}));
	t.true(isStuck({state: 'PENDING', reason: 'launch failed requeued held'}));
	t.false(isStuck({state: 'PENDING', reason: 'JobHeldUser'}));
});
