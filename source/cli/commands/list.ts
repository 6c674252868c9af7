import {type ListedSave, listCommand} from '../../api/list.js';
import {formatSize} from '../../core/text.js';
import {formatAge, formatNumber} from '../../runs/wording.js';
import {columns} from '../columns.js';
import {cliCommand} from '../command.js';

/** Recorded metrics are shown unasked, but a whole benchmark suite would not fit on a line. */
const mostMetricColumns = 5;

export default cliCommand({
	...listCommand,
	lines(saves, {pins}) {
		if (saves[0] === undefined) {
			return [];
		}

		return 'parent' in saves[0] ? versionTable(saves) : checkpointTable(saves, pins);
	},
});

function checkpointTable(saves: ListedSave[], showsPins = false): string[] {
	const wanted = new Set(['loss', saves[0]?.ranked_by ?? 'loss', ...saves.flatMap(({recorded}) => recorded)]);
	const metricNames = [...wanted].slice(0, mostMetricColumns);
	// The saves of a kept directory are pins themselves, and may be of several runs.
	const isKept = saves.some(({pin, from_run: run}) => pin === null && run !== null);
	const places = isKept ? ['from_run'] as const : (showsPins ? ['pin'] as const : []);
	const now = Date.now();
	const cells = saves.map(({name, step, format, bytes, modified, metrics, summary, ...rest}) => [
		name,
		String(step ?? ''),
		format ?? '',
		bytes === null ? '' : formatSize(bytes),
		modified === null ? '' : formatAge(Math.max(0, now - Date.parse(modified))),
		...metricNames.map(metricName => formatNumber(metrics[metricName], 4)),
		summary,
		...places.map(key => rest[key] ?? ''),
	]);
	const metricHeadings = metricNames.map(name => name.toUpperCase());
	const placeHeadings = places.map(key => key === 'pin' ? 'PIN' : 'PINNED FROM');
	const headings = ['CHECKPOINT', 'STEP', 'FORMAT', 'SIZE', 'AGE', ...metricHeadings, 'STATUS', ...placeHeadings];
	return columns([headings, ...cells], [1, 3, 4, ...metricNames.map((_, index) => 5 + index)]);
}

function versionTable(saves: ListedSave[]): string[] {
	const keys = ['step', 'tag', 'dtype', 'shards', 'parent', 'status'] as const;
	const cells = saves.map(save => [save.name, ...keys.map(key => String(save[key] ?? ''))]);
	return columns([['MANIFEST', ...keys.map(key => key.toUpperCase())], ...cells], [1, 4]);
}
