// Against the real Slurm that ./with-cluster starts: npm run test:slurm
import process from 'node:process';
import {openApp, row, terminalTest as test} from '../helpers/app.js';
import {readFloats, runWith} from '../helpers/saves.js';

if (process.env.SLURM_CONF !== `${process.env.CKPTOP_TEST_CLUSTER}/slurm.conf`) {
	throw new Error('This test submits jobs, so it runs only on its own cluster: npm run test:slurm');
}

test('the export form runs its job on Slurm, and the jobs view follows it', async t => {
	const run = runWith(t, 100);
	const app = await openApp(t, run, ['--jobs', '1']);
	await app.shows(row('micro_100', 'ok'));
	await app.press('e', 'Up', 'Up', 'Right');
	await app.shows('--slurm', '2 tensors');
	await app.press('Enter', 'J');
	await app.shows(/export +micro_100 .*waiting for Slurm/);
	await app.shows(/export +micro_100 .*✔ done/);
	t.is(readFloats(`${run.root}-exports/micro_100/model.safetensors`).weight[0], 101);
});
