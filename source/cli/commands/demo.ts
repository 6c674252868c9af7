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
	summary: 'Open the app on a simulated sweep, or write its files',
	arguments: [],
	options: {
		oneRun: {type: types.switch, help: 'show only the run that is training, not a sweep of three'},
		files: {
			type: types.path,
			help: 'write its files into this new directory (280 MB) and exit, to try other commands on them',
		},
		mouse: appOptions.mouse,
		...readOptions,
		...guardOptions,
		...generalOptions,
	},
	examples: ['ckptop demo', 'ckptop demo --one-run', 'ckptop demo --files demo'],
	async run(options, context: Context<WatchEvent>, output) {
		if (options.files !== undefined) {
			const {writeDemoFiles} = await import('../../ui/demo/files.js');
			await writeDemoFiles(options.files);
			context.note(`Wrote a sweep of three runs, their base model and a LoRA adapter to ${options.files}`);
			return;
		}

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
			const dir = options.oneRun ? liveRun : sweep;
			const watched = {...options, dir, stallAfter: 4, verifyAll: true, jobsOutlive: false};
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
