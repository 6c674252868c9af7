// The definition of `watch`. It is not in api/, since the watcher runs the commands that are there.
import {setTimeout} from 'node:timers/promises';
import {type Context, type OptionsOf, defineCommand, optionGroup} from '../api/define/command.js';
import {types} from '../api/define/types.js';
import {exportCommand} from '../api/export.js';
import {mergeOptions} from '../api/shared/lora-options.js';
import {mappingOptions} from '../api/shared/model-options.js';
import {
	guardOptions, metricOptions, readOptions, runDirectory, runOptions,
} from '../api/shared/options.js';
import {UsageError, UserError} from '../core/errors.js';
import {mention} from '../core/mentions.js';
import {findRoot, requireRoot} from '../runs/root.js';
import {parseSaveName} from '../saves/names.js';
import {realPathAsync, statAsync} from '../storage/async-files.js';
import {basename, isWithin} from '../storage/location.js';
import {type WatchEvent, logEvents} from './event-log.js';
import type {Watcher} from './watcher.js';

/** If the filesystem has not answered by then, the watcher starts anyway, and reports that. */
const checkMilliseconds = 2000;

const exportOptions = optionGroup(`Export, with ${mention('autoExport')}`, {
	dtype: exportCommand.options.dtype, ...mappingOptions, ...mergeOptions,
});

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
		autoExport: {type: types.path, help: 'export each good checkpoint into this directory, once'},
		onOk: {
			type: types.text,
			placeholder: 'command',
			help: 'run this shell command once for each good checkpoint; see $CKPTOP_PATH',
		},
		onAlert: {type: types.text, placeholder: 'command', help: 'run this shell command for each alert; see $CKPTOP_MESSAGE'},
		poll: {type: types.switch, help: 'rescan on a timer only, without filesystem events'},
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
	],
	async run(options, context: Context<WatchEvent>): Promise<void> {
		await withWatcher(options, context.signal, async watcher => {
			logEvents(watcher, context.emit);
			await watcher.run();
		});
	},
});

export type WatchOptions = Omit<OptionsOf<typeof watchCommand>, 'signRequest'> & {exportsDir?: string};

/** Gives `use` a watcher to run, which is stopped by `signal`, or if the directories turn out to be unsuitable. */
export async function withWatcher(
	options: WatchOptions,
	signal: AbortSignal,
	use: (watcher: Watcher) => Promise<void>,
): Promise<void> {
	const {dir, autoExport, onOk, verifyAll, verify} = options;
	const forExport = Object.entries(options).filter(([name, value]) => name in exportOptions && value !== false);
	if (forExport[0] && autoExport === undefined) {
		throw new UsageError(`${mention(forExport[0][0])} has no effect without ${mention('autoExport')}.`);
	}

	if (verify === 'structure' && ((autoExport ?? onOk) !== undefined || verifyAll)) {
		const needy = `${mention('autoExport')}, ${mention('onOk')} and ${mention('verifyAll')}`;
		throw new UsageError(`${needy} need ${mention('verify', 'full')}.`);
	}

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
	signal.addEventListener('abort', watcher.stop);
	await use(watcher).finally(() => {
		signal.removeEventListener('abort', watcher.stop);
	});
	refused.signal.throwIfAborted();
}

async function checkDirectories({dir, autoExport, exportsDir, keptDir}: WatchOptions): Promise<void> {
	// No save could ever land in a file, or in one checkpoint of a run.
	const stats = await statAsync(dir);
	const mayBeNoRun = stats && (stats.kind !== 'directory' || parseSaveName(basename(dir)).number !== undefined);
	const root = await realPathAsync(mayBeNoRun ? await requireRoot(dir) : await findRoot(dir));

	await Promise.all(Object.entries({autoExport, exportsDir, keptDir}).map(async ([option, output]) => {
		if (output !== undefined && isWithin(await realPathAsync(output), root)) {
			const message = `${mention(option)} ${output} lies in the watched directory, where the trainer could count `
				+ 'or delete what is written. Choose a place beside it.';
			throw new UserError('output-inside-run', message, {path: output});
		}
	}));
}
