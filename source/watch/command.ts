// The definition of `watch`. It is not in api/, since the watcher runs the commands that are there.
import {setTimeout} from 'node:timers/promises';
import {type Context, type OptionsOf, defineCommand} from '../api/define/command.js';
import {withFlags} from '../api/define/command-line.js';
import {types} from '../api/define/types.js';
import {withFormatSettled} from '../api/shared/model-options.js';
import {
	guardOptions, metricOptions, readOptions, runDirectory, runOptions,
} from '../api/shared/options.js';
import {UsageError, UserError} from '../core/errors.js';
import {mention} from '../core/mentions.js';
import {listSome} from '../core/text.js';
import {isInterrupted, signalThatEnded} from '../engine/control.js';
import {findRoot, requireRoot} from '../runs/root.js';
import {parseSaveName} from '../saves/names.js';
import {realPathAsync, statAsync} from '../storage/async-files.js';
import {capabilitiesOf} from '../storage/back-ends.js';
import {basename, isWithin} from '../storage/location.js';
import {dutyOptions, exportOptions, hasDuties, shellCommands} from './duties/options.js';
import {type WatchEvent, logEvents} from './event-log.js';
import type {Fate} from './jobs/job.js';
import type {OwedSummary} from './watch.js';
import type {Watcher} from './watcher.js';

/** If the filesystem has not answered by then, the watcher starts anyway, and reports that. */
const checkMilliseconds = 2000;

export const watchCommand = defineCommand({
	name: 'watch',
	summary: 'Watch a run, and verify each checkpoint as it lands',
	arguments: ['dir'],
	options: {
		dir: {...runDirectory, help: 'a run, or a directory of runs; it need not exist yet'},
		verify: {
			type: types.choice(['full', 'structure']),
			placeholder: 'how',
			help: 'how to check new checkpoints (default: full; in a bucket, structure)',
		},
		verifyAll: {type: types.switch, help: 'verify every checkpoint, not only the newest three and new arrivals'},
		onAlert: {...shellCommands, help: 'run this shell command for each alert; see $CKPTOP_MESSAGE'},
		poll: {type: types.switch, help: 'rescan on a timer only, without filesystem events'},
		...dutyOptions,
		...exportOptions,
		...metricOptions,
		...runOptions,
		...readOptions,
		...guardOptions,
	},
	examples: [
		'ckptop run',
		'ckptop watch sweep --json --on-alert \'notify-send ckptop "$CKPTOP_MESSAGE"\'',
		'ckptop watch run --auto-export models --merge-lora --on-ok \'python eval.py "$CKPTOP_EXPORT"\'',
		'ckptop watch run --once --pin-every 5000 --kept-dir s3://models/kept --prune --keep-last 2',
	],
	async run(options, context: Context<WatchEvent>): Promise<void> {
		await withWatcher(options, context, async watcher => {
			logEvents(watcher, context.emit);
			await watcher.run();
		});
	},
});

export type WatchOptions = Omit<OptionsOf<typeof watchCommand>, 'signRequest'> & {
	exportsDir?: string;
	jobsOutlive?: boolean;
};

/** Gives `use` a watcher to run, which is stopped by `signal`, or if the directories turn out to be unsuitable. */
export async function withWatcher(
	options: WatchOptions,
	{signal, warn}: Pick<Context, 'signal' | 'warn'>,
	use: (watcher: Watcher) => Promise<void>,
): Promise<void> {
	const {dir, verifyAll, verify, once} = options;
	if (verify === 'structure' && (hasDuties(options) || verifyAll)) {
		throw new UsageError(`Duties and ${mention('verifyAll')} need ${mention('verify', 'full')}.`);
	}

	if (options.autoAverage !== undefined && !capabilitiesOf(options.autoAverage).hasAtomicRename) {
		throw new UsageError(`${mention('autoAverage')} needs a filesystem, since nothing in a bucket is replaced.`);
	}

	// Otherwise a mistake would show only at the first save, hours later.
	withFormatSettled(options, options.autoExport ? '' : options.autoAverage ?? '');
	const forExport = Object.entries(options).filter(([name]) => name in exportOptions);
	const {Watcher} = await import('./watcher.js');
	const checked = checkDirectories(options);
	await Promise.race([checked, setTimeout(checkMilliseconds, undefined, {ref: false})]);
	if (signal.aborted) {
		return;
	}

	const watcher = new Watcher({...options, directory: dir, exportOptions: Object.fromEntries(forExport)});
	const refused = new AbortController();
	checked.catch((error: unknown) => {
		refused.abort(error);
		watcher.stop();
	});
	const stop = (): void => {
		watcher.stop(fateAfter(signal));
	};

	signal.addEventListener('abort', stop);
	await use(watcher).finally(() => {
		signal.removeEventListener('abort', stop);
	});
	refused.signal.throwIfAborted();
	if (once) {
		signal.throwIfAborted();
		assertNothingFailed(watcher);
	} else {
		warn(describeOwed(watcher.getOwed()));
	}
}

/** SIGHUP says only that the terminal has gone, which is no reason to stop a job. */
function fateAfter(signal: AbortSignal): Fate {
	if (signalThatEnded(signal) === 'SIGHUP') {
		return 'leave';
	}

	return isInterrupted(signal) ? 'interrupt' : 'cancel';
}

function assertNothingFailed({failures, getOwed}: Watcher): void {
	const owed = getOwed();
	const messages = [...owed.flatMap(({failure}) => failure ?? []), ...failures];
	const causes = [...new Set(messages.map(message => withFlags(message)))];
	if (causes.length + owed.length > 0) {
		const lines = ['Not all duties were done.', ...causes.map(cause => `  ${cause}`), describeOwed(owed)];
		const fields = {failures: causes, owed: owed.map(({label, name}) => ({duty: label, name}))};
		throw new UserError('duties-failed', lines.join('\n').trimEnd(), fields);
	}
}

function describeOwed(owed: OwedSummary[]): string | undefined {
	const list = listSome(owed.map(({label, name}) => `the ${label} of ${name}`), 3);
	const count = owed.length === 1 ? '1 duty is' : `${owed.length} duties are`;
	const hasFailedHooks = owed.some(({label, failure}) => label === 'hook' && failure !== undefined);
	const retry = hasFailedHooks ? `, with ${mention('retryFailed')} for hooks that failed` : '';
	const advice = owed.some(({failure}) => failure !== undefined)
		? `Mend what failed, and then start the watcher again${retry}.`
		: 'Start the same watcher again to go on.';
	return owed.length > 0 ? `${count} still owed: ${list}. ${advice}` : undefined;
}

async function checkDirectories(options: WatchOptions): Promise<void> {
	const {dir, autoExport, autoAverage, exportsDir, keptDir, once} = options;
	// No save could ever land in a file, or in one checkpoint of a run.
	const stats = await statAsync(dir);
	// Nor would a watcher that runs once wait for the directory to appear.
	const mayBeNoRun = stats ? stats.kind !== 'directory' || parseSaveName(basename(dir)).number !== undefined : once;
	const root = await realPathAsync(mayBeNoRun ? await requireRoot(dir) : await findRoot(dir));

	await Promise.all(Object.entries({autoExport, autoAverage, exportsDir, keptDir}).map(async ([option, output]) => {
		if (output !== undefined && isWithin(await realPathAsync(output), root)) {
			const message = `${mention(option)} ${output} lies in the watched directory, where the trainer could count `
				+ 'or delete what is written. Choose a place beside it.';
			throw new UserError('output-inside-run', message, {path: output});
		}
	}));
}
