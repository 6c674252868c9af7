import {type RunResult, runsCommand} from '../../api/runs.js';
import {formatSize, listSome} from '../../core/text.js';
import {commonMetricName} from '../../runs/ranking.js';
import {formatAge, formatNumber} from '../../runs/wording.js';
import {columns} from '../columns.js';
import {cliCommand} from '../command.js';

export default cliCommand({...runsCommand, lines: runs => runs.length > 0 ? table(runs) : []});

const mostSettings = 4;

function table(runs: RunResult[]): string[] {
	const metric = commonMetricName(runs.map(run => run.metric)) ?? 'loss';
	const settings = [...new Set(runs.flatMap(run => Object.keys(run.hyperparameters)))];
	const shown = settings.slice(0, mostSettings);
	const cells = runs.map(run => {
		const {name, state, step, saves, bytes, modified, metrics} = run;
		const age = modified === null ? '' : formatAge(Date.now() - Date.parse(modified));
		const best = run.metric === metric ? run.best : null;
		const values = [metrics[metric], best?.metrics[metric]].map(value => formatNumber(value, 4));
		const figures = [String(step ?? ''), String(saves), formatSize(bytes), age, ...values];
		return [name, state, ...figures, best?.name ?? '', ...shown.map(key => String(run.hyperparameters[key] ?? ''))];
	});
	const headings = ['RUN', 'STATE', 'STEP', 'SAVES', 'SIZE', 'AGE', metric.toUpperCase(), 'BEST', '', ...shown];
	const unshown = settings.slice(shown.length);
	const others = unshown.length > 0 ? [`They also differ in ${listSome(unshown)}.`] : [];
	return [...columns([headings, ...cells], [2, 3, 4, 5, 6, 7]), ...others];
}
