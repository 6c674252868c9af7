import {type ListedSave, listCommand} from '../../api/list.js';
import {formatSize} from '../../core/text.js';
import {formatAge, formatNumber} from '../../runs/wording.js';
import {columns} from '../columns.js';
import {cliCommand} from '../command.js';

export default cliCommand({
	...listCommand,
	lines(saves) {
		if (saves[0] === undefined) {
			return [];
		}

		return 'parent' in saves[0] ? versionTable(saves) : checkpointTable(saves);
	},
});

function checkpointTable(saves: ListedSave[]): string[] {
	const metricNames = [...new Set(['loss', saves[0]?.ranked_by ?? 'loss'])];
	const now = Date.now();
	const cells = saves.map(({name, step, format, bytes, modified, metrics, summary}) => [
		name,
		String(step ?? ''),
		format ?? '',
		bytes === null ? '' : formatSize(bytes),
		modified === null ? '' : formatAge(Math.max(0, now - Date.parse(modified))),
		...metricNames.map(metricName => formatNumber(metrics[metricName], 4)),
		summary,
	]);
	const metricHeadings = metricNames.map(name => name.toUpperCase());
	const headings = ['CHECKPOINT', 'STEP', 'FORMAT', 'SIZE', 'AGE', ...metricHeadings, 'STATUS'];
	return columns([headings, ...cells], [1, 3, 4, ...metricNames.map((_, index) => 5 + index)]);
}

function versionTable(saves: ListedSave[]): string[] {
	const keys = ['step', 'tag', 'dtype', 'shards', 'parent', 'status'] as const;
	const cells = saves.map(save => [save.name, ...keys.map(key => String(save[key] ?? ''))]);
	return columns([['MANIFEST', ...keys.map(key => key.toUpperCase())], ...cells], [1, 4]);
}
