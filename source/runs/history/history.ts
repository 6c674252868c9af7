import type {Control} from '../../engine/control.js';
import {takeInventory} from '../../saves/inventory.js';
import {readCurves} from '../../saves/metrics.js';
import {type Curves, curvesForJson} from '../curves.js';
import type {OpenRun} from '../read-run.js';
import {isGood} from '../rows.js';
import {isResumable} from '../save.js';
import {findTrouble} from './findings.js';
import {layersOf} from './layers.js';
import {type Sample, gatherSamples} from './samples.js';
import type {History} from './schema.js';

/** How a run changed over at most `mostSaves` of its saves. Those that have no stored statistics are verified. */
export async function readHistory(run: OpenRun, mostSaves: number, control: Control): Promise<History> {
	const samples = await gatherSamples(run, mostSaves, control);
	const curves = curvesOf(samples);
	const findings = findTrouble(samples, curves);
	const troubleStep = findings[0]?.step;
	const good = samples.filter(({step, status, row}) =>
		step < (troubleStep ?? -Infinity) && (row ? isGood(row) : status === 'ok'));
	const lastGood = good.at(-1);
	return {
		dir: run.root,
		curves,
		saves: samples.map(sample => ({...identify(sample), status: sample.status, norm: sample.norm})),
		layers: layersOf(samples),
		findings,
		last_good: lastGood ? identify(lastGood) : null,
		resume: troubleStep === undefined ? null : resumeAdvice(good),
	};
}

const identify = ({name, row, step}: Sample) => ({name, path: row?.save.path ?? null, step});

/** The trainer's log as of the newest save that has one. A trainer with no log still gives a point for each save. */
function curvesOf(samples: Sample[]): Curves {
	const rows = samples.flatMap(({row}) => row ?? []);
	const logs = rows.slice(-3).map(({save}) => curvesForJson(readCurves(save.path)));
	const logged = logs.findLast(log => Object.keys(log).length > 0) ?? {};
	const ofSaves: Curves = {};
	for (const {step, row} of samples) {
		for (const [name, value] of Object.entries(row?.metrics ?? {})) {
			ofSaves[name] = [...ofSaves[name] ?? [], [step, value]];
		}
	}

	return {...ofSaves, ...logged};
}

/** `good` holds the good saves before the trouble, oldest first. */
function resumeAdvice(good: Sample[]): string {
	const present = good.flatMap(({row}) => row && isGood(row) ? row.save : []);
	const save = present.findLast(candidate => isResumable(candidate)) ?? present.at(-1);
	if (!save) {
		return good.length > 0
			? 'The saves from before the trouble have been rotated away. Look for a pinned copy or an export of one.'
			: 'There is no good save from before the trouble.';
	}

	if (!isResumable(save)) {
		return `${save.path} holds weights only, so a new run can start from it but this one cannot resume.`;
	}

	const howTo = takeInventory(save.path, save.companions)?.trainer.resume(save.path) ?? '';
	return save === good.at(-1)?.row?.save ? howTo : `The last one that can be resumed from is ${save.name}. ${howTo}`;
}
