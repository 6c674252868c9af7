import {type RunResult, runsCommand} from '../../api/runs.js';
import {formatSize} from '../../core/text.js';
import {formatAge, formatNumber} from '../../runs/wording.js';
import {columns} from '../columns.js';
import {cliCommand} from '../command.js';

export default cliCommand({...runsCommand, lines: runs => runs.length > 0 ? table(runs) : []});

function table(runs: RunResult[]): string[] {
	const names = runs.flatMap(run => run.metric ?? []);
	const countOf = (name: string): number => names.filter(other => other === name).length;
	const [metric = 'loss'] = names.toSorted((a, b) => countOf(b) - countOf(a));
	const cells = runs.map(run => {
		const {name, state, step, saves, bytes, modified, metrics} = run;
		const age = modified === null ? '' : formatAge(Date.now() - Date.parse(modified));
		const best = run.metric === metric ? run.best : null;
		const values = [metrics[metric], best?.metrics[metric]].map(value => formatNumber(value, 4));
		return [name, state, String(step ?? ''), String(saves), formatSize(bytes), age, ...values, best?.name ?? ''];
	});
	const headings = ['RUN', 'STATE', 'STEP', 'SAVES', 'SIZE', 'AGE', metric.toUpperCase(), 'BEST', ''];
	return columns([headings, ...cells], [2, 3, 4, 5, 6, 7]);
}
