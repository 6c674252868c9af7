import process from 'node:process';
import type {Command} from 'commander';
import {UserError} from '../checkpoint/errors.js';
import {newestGood} from '../runs/newest-good.js';
import {requireRoot} from '../runs/root.js';
import {rowJson} from '../runs/rows.js';
import {withControl} from './runners/control.js';
import {
	type JsonFlag, type ReadFlags, addReadFlags, path,
} from './flags/common.js';
import {printResult} from './output/print.js';
import {warnOfSkipped} from './runners/inputs.js';

export function define(command: Command): void {
	addReadFlags(command).argument('[dir]', 'a run directory', path, process.cwd()).action(latest);
}

async function latest(directory: string, flags: JsonFlag & ReadFlags): Promise<void> {
	const root = await requireRoot(directory);
	const [save] = await withControl(flags, async control => newestGood(root, {last: 1, onSkip: warnOfSkipped}, control));
	if (!save) {
		throw new UserError('uncoded', `${root} holds no checkpoint that verifies.`);
	}

	printResult(rowJson({save, status: 'ok'}), flags.json, () => [save.path]);
}
