import process from 'node:process';
import {setImmediate} from 'node:timers/promises';
import {type Command, Option} from 'commander';
import {readPins} from '../runs/retention/pins.js';
import {curvesForJson} from '../runs/curves.js';
import {type Run, openRun} from '../runs/read-run.js';
import {requireRoot} from '../runs/root.js';
import {type Row, rowJson, worldSizeOf} from '../runs/rows.js';
import {stepOf} from '../runs/save.js';
import {readSaveMetadata} from '../runs/save-metadata.js';
import {describeRow, formatAge, formatNumber} from '../runs/wording.js';
import {formatSize} from '../core/text.js';
import {readCurves} from '../saves/metrics.js';
import type {MetadataReport} from '../watch/metadata-reader.js';
import {type JsonFlag, path, paths} from './flags/common.js';
import {type MetricFlags, type RunFlags, addMetricFlags, addRunFlags} from './flags/run.js';
import {columns} from './output/columns.js';
import {isChild, note, printResult, warn} from './output/print.js';
import {noSavesError} from './runners/inputs.js';

type Flags = JsonFlag & RunFlags & MetricFlags & {factsOf?: string[]; withCurves?: boolean};

export const examples = [
	'ckptop list run',
	'ckptop list run --metric eval_accuracy',
	'ckptop list run --json | jq -r \'.[] | select(.resumable).path\'',
];

/** As many points as a terminal's chart can show. */
const curvePoints = 200;

export function define(command: Command): void {
	// The watcher runs these two in a child process, to read the metadata of some saves.
	const factsOf = new Option('--facts-of <paths...>').argParser(paths).hideHelp();
	const withCurves = new Option('--with-curves').hideHelp();
	addMetricFlags(addRunFlags(command))
		.argument('[dir]', 'a run directory or a forge repository', path, process.cwd())
		.addOption(factsOf)
		.addOption(withCurves)
		.action(async (directory: string, flags: Flags) =>
			flags.factsOf ? report(flags.factsOf, flags) : list(directory, flags));
}

async function list(directory: string, flags: Flags): Promise<void> {
	const run = await openRun(await requireRoot(directory), flags);
	const {root, rows, orderNote} = run;
	if (rows.length === 0 && !flags.json) {
		const {message} = await noSavesError(directory, root);
		note(message);
		return;
	}

	const pins = await readPins(root, rows.map(({save}) => save), flags.keptDir);
	for (const row of rows) {
		row.pin = pins.get(row.save);
	}

	if (orderNote !== undefined) {
		warn(orderNote);
	}

	const isRepository = rows[0]?.save.kind === 'manifest';
	const table = (): string[] => isRepository ? versionTable(rows) : checkpointTable(run);
	// For thousands of rows, making the form that is not printed would be noticeable.
	printResult(flags.json === true || isChild ? rows.map(row => rowJson(row)) : undefined, flags.json, table);
}

function checkpointTable({rows, metric}: Run): string[] {
	const worldSize = worldSizeOf(rows);
	const metricNames = [...new Set(['loss', metric?.name ?? 'loss'])];
	const now = Date.now();
	const cells = rows.map(row => {
		const {name, fileSummary, metadata, changedAt} = row.save;
		return [
			name,
			String(stepOf(row.save) ?? ''),
			metadata?.format ?? '',
			fileSummary ? formatSize(fileSummary.bytes) : '',
			fileSummary ? formatAge(now - changedAt) : '',
			...metricNames.map(metricName => formatNumber(row.metrics?.[metricName], 4)),
			describeRow(row, worldSize),
		];
	});
	const metricHeadings = metricNames.map(name => name.toUpperCase());
	const headings = ['CHECKPOINT', 'STEP', 'FORMAT', 'SIZE', 'AGE', ...metricHeadings, 'STATUS'];
	return columns([headings, ...cells], [1, 3, 4, ...metricNames.map((_, index) => 5 + index)]);
}

function versionTable(rows: Row[]): string[] {
	const keys = ['step', 'tag', 'dtype', 'shards', 'parent', 'status'];
	const asText = (value: unknown) => typeof value === 'string' || typeof value === 'number' ? String(value) : '';
	const cells = rows.map(row => {
		const json = rowJson(row);
		return [row.save.name, ...keys.map(key => asText(json[key]))];
	});
	return columns([['MANIFEST', ...keys.map(key => key.toUpperCase())], ...cells], [1, 4]);
}

async function report(saves: string[], {withCurves}: Flags): Promise<void> {
	for (const save of saves) {
		const metadata = readSaveMetadata({path: save});
		const curves = withCurves && metadata.metrics ? curvesForJson(readCurves(save), curvePoints) : undefined;
		printResult({path: save, metadata, curves} satisfies MetadataReport, true, () => []);
		// eslint-disable-next-line no-await-in-loop -- This lets the message go out, and the parent's exit be noticed.
		await setImmediate();
		if (isChild && !process.connected) {
			return;
		}
	}
}
