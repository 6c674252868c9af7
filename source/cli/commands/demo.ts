import {type Context, generalOptions} from '../../api/define/command.js';
import {types} from '../../api/define/types.js';
import {guardOptions, readOptions} from '../../api/shared/options.js';
import {environment, withEnvironment} from '../../core/environment.js';
import {remove} from '../../storage/files.js';
import {makeTemporaryDirectory} from '../../storage/local/disk.js';
import {join} from '../../storage/location.js';
import type {WatchEvent} from '../../watch/event-log.js';
import {cliCommand} from '../command.js';
import {appOptions, watchInTerminal} from './watch.js';

export default cliCommand({
	name: 'demo',
	summary: 'Open the app on a simulated run',
	arguments: [],
	options: {
		oneRun: {type: types.switch, help: 'show only the run that is training, not a sweep of three'},
		mouse: appOptions.mouse,
		...readOptions,
		...guardOptions,
		...generalOptions,
	},
	examples: ['ckptop demo', 'ckptop demo --one-run'],
	async run(options, context: Context<WatchEvent>, output) {
		const {writeFinishedRuns} = await import('../../ui/demo/finished-runs.js');
		const {DemoTrainer} = await import('../../ui/demo/trainer.js');
		output.host.ownProcess?.beginWatching();
		const home = makeTemporaryDirectory('ckptop-');
		const sweep = join(home, 'demo');
		const liveRun = join(sweep, options.oneRun ? 'checkpoints' : 'lr3e-4');
		// The demo's verdicts are deleted with it.
		const variables = {...environment(), CKPTOP_STATE_DIR: join(home, 'state')};
		await withEnvironment(variables, async () => {
			if (!options.oneRun) {
				writeFinishedRuns(sweep);
			}

			const trainer = new DemoTrainer(liveRun);
			await trainer.begin();
			const ended = new AbortController();
			const signal = AbortSignal.any([context.signal, ended.signal]);
			const watched = {...options, dir: options.oneRun ? liveRun : sweep, stallAfter: 4, verifyAll: true};
			// Whichever ends first ends the other, and both are waited for before an error is thrown.
			const tasks = [watchInTerminal(watched, {...context, signal}, output), trainer.run(signal)]
				.map(async task => task.finally(() => {
					ended.abort();
				}));
			await Promise.allSettled(tasks);
			await Promise.all(tasks);
		}).finally(() => {
			remove(home);
		});
	},
});
