import fs from 'node:fs';
import nodePath from 'node:path';
import process from 'node:process';
import type {Command} from 'commander';
import {UserError} from '../checkpoint/errors.js';
import {isWithin} from '../storage/paths.js';
import {parseName} from '../runs/entries.js';
import {findRoot, realPath, requireRoot} from '../runs/root.js';
import type {WatcherOptions} from '../watch/watcher.js';
import type {AppOptions} from '../ui/session.js';
import {addGuardFlags, addReadFlags, path} from './flags/common.js';
import {watchRun} from './runners/watch.js';
import {addRunFlags} from './flags/run.js';

type Flags = Omit<WatcherOptions, 'directory'> & AppOptions;

export function define(command: Command): void {
	command
		.argument('[dir]', 'a run directory; it need not exist yet', path, process.cwd())
		.option('--verify-all', 'verify every checkpoint, not only the newest three and new arrivals')
		.option('--read-only', 'turn off pin and delete')
		.option('--exports-dir <dir>', 'where the forms write by default (default: <DIR>-exports)', path)
		.option('--auto-export <dir>', 'export each good checkpoint into this directory, once', path)
		.option('--on-ok <command>', 'run this shell command once for each good checkpoint; see $CKPTOP_PATH')
		.option('--on-alert <command>', 'run this shell command for each alert; see $CKPTOP_MESSAGE')
		.option('--poll', 'rescan on a timer only, without filesystem events');
	addGuardFlags(addReadFlags(addRunFlags(command))).action(watch);
}

async function watch(directory: string, flags: Flags): Promise<void> {
	// Nothing could ever land in a file, or in one checkpoint of a run.
	const stats = fs.existsSync(directory) ? fs.statSync(directory) : undefined;
	const isSuspect = stats !== undefined && (!stats.isDirectory() || parseName(nodePath.basename(directory)).number !== undefined);
	const root = await realPath(isSuspect ? await requireRoot(directory) : await findRoot(directory));
	const outputs = Object.entries({'--auto-export': flags.autoExport, '--exports-dir': flags.exportsDir, '--kept-dir': flags.keptDir});
	await Promise.all(outputs.map(async ([flag, output]) => {
		if (output !== undefined && isWithin(await realPath(output), root)) {
			throw new UserError('uncoded', `${flag} ${output} lies in the watched directory, where the trainer could count or delete what is written. Choose a place beside it.`);
		}
	}));

	await watchRun({...flags, directory});
}
