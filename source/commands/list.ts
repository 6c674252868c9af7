import process from 'node:process';
import {setImmediate} from 'node:timers/promises';
import {type Command, Option} from 'commander';
import {formatSize} from '../text/format.js';
import {readSaveMetadata} from '../runs/save-metadata.js';
import {readPins} from '../retention/pins.js';
import {readRun} from '../runs/read-run.js';
import {requireRoot} from '../runs/root.js';
import {type Row, flagAnomalies, rowJson} from '../runs/rows.js';
import {stepOf} from '../runs/save.js';
import {statusOf} from '../runs/status.js';
import type {MetadataReport} from '../watch/metadata-reader.js';
import {describeRow, formatAge, formatNumber} from '../runs/wording.js';
import {type JsonFlag, path, paths} from './flags/common.js';
import {
	columns, isChild, note, printResult,
} from './output/print.js';
import {type RunFlags, addRunFlags} from './flags/run.js';

type Flags = JsonFlag & RunFlags & {factsOf?: string[]};

export function define(command: Command): void {
	addRunFlags(command)
		.argument('[dir]', 'a run directory or a forge repository', path, process.cwd())
		.addOption(new Option('--facts-of <paths...>', 'for the app: read the metadata of these saves').argParser(paths).hideHelp())
		.action(async (directory: string, flags: Flags) => flags.factsOf ? describe(flags.factsOf) : list(directory, flags));
}

async function list(directory: string, {json, stallAfter, keptDir}: Flags): Promise<void> {
	const root = await requireRoot(directory);
	const saves = await readRun(root);
	const pins = await readPins(root, saves, keptDir);
	const rows = flagAnomalies(saves.map(save => ({save, status: statusOf(save, Date.now(), stallAfter), pin: pins.get(save)})));
	if (rows.length === 0 && !json) {
		note(`${root} holds no checkpoints.`);
		return;
	}

	printResult(rows.map(row => rowJson(row)), json, () => rows[0]?.save.kind === 'manifest' ? versionTable(rows) : checkpointTable(rows));
}

function checkpointTable(rows: Row[]): string[] {
	const worldSize = rows.findLast(({save}) => save.metadata?.worldSize)?.save.metadata?.worldSize;
	const cells = rows.map(row => {
		const {name, fileSummary, metadata} = row.save;
		const sizeAndAge = fileSummary ? [formatSize(fileSummary.bytes), formatAge(Date.now() - fileSummary.modifiedAt)] : ['', ''];
		return [name, String(stepOf(row.save) ?? ''), metadata?.format ?? '', ...sizeAndAge, formatNumber(metadata?.loss, 4), describeRow(row, worldSize)];
	});
	return columns([['CHECKPOINT', 'STEP', 'FORMAT', 'SIZE', 'AGE', 'LOSS', 'STATUS'], ...cells], [1, 3, 4, 5]);
}

function versionTable(rows: Row[]): string[] {
	const keys = ['name', 'step', 'tag', 'dtype', 'shards', 'parent', 'status'];
	const cells = rows.map(row => rowJson(row)).map(values => keys.map(key => values[key]).map(value => typeof value === 'string' || typeof value === 'number' ? String(value) : ''));
	return columns([['MANIFEST', ...keys.slice(1).map(key => key.toUpperCase())], ...cells], [1, 4]);
}

async function describe(targets: string[]): Promise<void> {
	for (const target of targets) {
		printResult({path: target, metadata: readSaveMetadata(target)} satisfies MetadataReport, true, () => []);
		// eslint-disable-next-line no-await-in-loop -- Lets the message go out, and the end of the app be noticed.
		await setImmediate();
		if (isChild && !process.connected) {
			return;
		}
	}
}
