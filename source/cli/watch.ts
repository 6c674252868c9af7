import process from 'node:process';
import {setTimeout} from 'node:timers/promises';
import {type Command, Option} from 'commander';
import {UsageError, UserError} from '../core/errors.js';
import {findRoot, requireRoot} from '../runs/root.js';
import {realPathAsync, statAsync} from '../storage/async-files.js';
import {basename, isWithin} from '../storage/location.js';
import {parseSaveName} from '../saves/names.js';
import type {AppOptions} from '../ui/context.js';
import type {WatcherOptions} from '../watch/watch.js';
import {addGuardFlags, addReadFlags, path} from './flags/common.js';
import {addMergeFlags} from './flags/lora.js';
import {addMappingFlags, floatDtype} from './flags/model.js';
import {addMetricFlags, addMouseFlag, addRunFlags} from './flags/run.js';
import {watchRun} from './runners/watch.js';

type Flags = Omit<WatcherOptions, 'directory' | 'exportFlags'> & AppOptions;

export const examples = [
	'ckptop run',
	'ckptop watch sweep --json --on-alert \'notify-send ckptop "$CKPTOP_MESSAGE"\'',
	'ckptop watch run --auto-export models --merge-lora --on-ok \'python eval.py "$CKPTOP_EXPORT"\'',
];

/** If the filesystem has not answered by then, the watcher starts anyway, and reports that. */
const checkMilliseconds = 2000;

export function define(command: Command): void {
	const verify = new Option('--verify <how>', 'how to check new checkpoints (default: full; in a bucket, structure)')
		.choices(['full', 'structure']);
	command
		.argument('[dir]', 'a run, or a directory of runs; it need not exist yet', path, process.cwd())
		.addOption(verify)
		.option('--verify-all', 'verify every checkpoint, not only the newest three and new arrivals')
		.option('--read-only', 'turn off pin and delete')
		.option('--exports-dir <dir>', 'where the forms write by default (default: <DIR>-exports)', path)
		.option('--auto-export <dir>', 'export each good checkpoint into this directory, once', path)
		.option('--on-ok <command>', 'run this shell command once for each good checkpoint; see $CKPTOP_PATH')
		.option('--on-alert <command>', 'run this shell command for each alert; see $CKPTOP_MESSAGE')
		.option('--poll', 'rescan on a timer only, without filesystem events');
	addMouseFlag(addGuardFlags(addReadFlags(addMetricFlags(addRunFlags(command)))));

	const ownOptionCount = command.options.length;
	command.optionsGroup('Options of export, for --auto-export:');
	addMergeFlags(addMappingFlags(command));
	command.option('--dtype <dtype>', 'cast to bfloat16, float16 or float32', floatDtype);
	const exportOptions = command.options.slice(ownOptionCount);
	command.optionsGroup('Options:').action(async (directory: string, flags: Flags) => {
		await watch({...flags, directory, exportFlags: argumentsFor(command, exportOptions)});
	});
}

/** Turns those of `options` that were given back into a command line. */
function argumentsFor(command: Command, options: Option[]): string[] {
	return options.flatMap(option => {
		const value = command.getOptionValue(option.attributeName()) as string | number | boolean | undefined;
		if (value === undefined) {
			return [];
		}

		return value === true ? option.long! : `${option.long}=${value}`;
	});
}

async function watch(options: WatcherOptions & AppOptions): Promise<void> {
	const {autoExport, onOk, verifyAll, verify, exportFlags: [exportFlag] = []} = options;
	if (exportFlag !== undefined && autoExport === undefined) {
		throw new UsageError(`${exportFlag.split('=')[0]} has no effect without --auto-export.`);
	}

	if (verify === 'structure' && (autoExport ?? onOk ?? verifyAll) !== undefined) {
		throw new UsageError('--auto-export, --on-ok and --verify-all need --verify full.');
	}

	const checked = checkDirectories(options);
	await Promise.race([checked, setTimeout(checkMilliseconds, undefined, {ref: false})]);
	const refused = new AbortController();
	checked.catch((error: unknown) => {
		refused.abort(error);
	});
	await watchRun(options, refused.signal);
	refused.signal.throwIfAborted();
}

async function checkDirectories(options: WatcherOptions & AppOptions): Promise<void> {
	const {directory, autoExport, exportsDir, keptDir} = options;
	// No save could ever land in a file, or in one checkpoint of a run.
	const stats = await statAsync(directory);
	const mayBeNoRun = stats && (stats.kind !== 'directory' || parseSaveName(basename(directory)).number !== undefined);
	const root = await realPathAsync(mayBeNoRun ? await requireRoot(directory) : await findRoot(directory));

	const outputs = Object.entries({'--auto-export': autoExport, '--exports-dir': exportsDir, '--kept-dir': keptDir});
	await Promise.all(outputs.map(async ([flag, output]) => {
		if (output !== undefined && isWithin(await realPathAsync(output), root)) {
			const message = `${flag} ${output} lies in the watched directory, where the trainer could count or delete `
				+ 'what is written. Choose a place beside it.';
			throw new UserError('output-inside-run', message, {path: output});
		}
	}));
}
