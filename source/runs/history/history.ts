import {getOrInsert} from '../../core/collections.js';
import type {Control} from '../../engine/control.js';
import {howToResume} from '../../models/resuming/advice.js';
import {type JsonCurves, curvesForJson} from '../curves.js';
import {usualInterval} from '../jumps.js';
import type {OpenRun} from '../open-run.js';
import {type Row, isGood} from '../rows.js';
import {isResumable, stepOf} from '../save.js';
import {findTrouble} from './findings.js';
import {layersOf} from './layers.js';
import {type Candidate, type Sample, listCandidates, spreadEvenly, takeSample} from './samples.js';
import type {History} from './result.js';
import {Tracks} from './tracks.js';

/** A partial result waits for both, so that a long run does not send the same layers a hundred times. */
const betweenPartials = {milliseconds: 1000, growth: 1.2};

export type HistoryOptions = {
	/** Tensors whose names contain this get rows of their own, however wide the model is. */
	tensorText?: string;
	/** Gets the curves before any save is read, and then the history so far now and again. */
	onPartial?: (history: History) => void;
};

/** How a run changed over at most `mostSaves` of its saves. Those that have no stored statistics are verified. */
export async function readHistory(
	run: OpenRun,
	mostSaves: number,
	control: Control,
	{tensorText, onPartial}: HistoryOptions = {},
): Promise<History> {
	const candidates = await listCandidates(run);
	const chosen = spreadEvenly(candidates, mostSaves);
	const curves = curvesOf(run, candidates);
	const pinRows = await run.pinRows();
	const tracks = new Tracks(usualInterval(chosen.map(({step}) => step)));
	const facts = {curves, pinRows, tensorText, saves: chosen.length};
	let reported = {time: 0, count: 0};
	for (const [count, candidate] of chosen.entries()) {
		if (Date.now() - reported.time >= betweenPartials.milliseconds
			&& count >= reported.count * betweenPartials.growth) {
			onPartial?.({...historyOf(run, tracks, facts).history, unread: chosen.length - count});
			reported = {time: Date.now(), count};
		}

		// eslint-disable-next-line no-await-in-loop -- Each verification already uses every worker.
		const taken = await takeSample(run, candidate, control);
		if (taken) {
			tracks.add(taken.sample, taken.table);
		}
	}

	// The advice opens a save, which is too slow for each partial result.
	const {history, advise} = historyOf(run, tracks, facts);
	return {...history, resume: await advise()};
}

type Facts = {curves: JsonCurves; pinRows: Row[]; tensorText?: string; saves: number};

function historyOf({root, log}: OpenRun, tracks: Tracks, {curves, pinRows, tensorText, saves}: Facts) {
	const {samples} = tracks;
	const findings = findTrouble(tracks, log.troubles);
	const troubleStep = findings[0]?.step;
	const good = samples.filter(({step, status, row}) =>
		step < (troubleStep ?? -Infinity) && (row ? isGood(row) : status === 'ok'));
	const lastInRun = good.findLast(({row}) => row)?.step ?? -Infinity;
	const pin = pinRows.map(({save}) => ({name: save.name, path: save.path, step: stepOf(save) ?? Infinity}))
		.find(({step}) => step < (troubleStep ?? -Infinity) && step > lastInRun);
	const last = good.at(-1);
	const lastGood = last && last.step > (pin?.step ?? -Infinity) ? identify(last) : pin;
	const pinAdvice = pin && `Step ${pin.step} is pinned as ${pin.path}. \`ckptop restore\` copies it back into a run.`;
	const history: History = {
		dir: root,
		logs: log.files,
		curves,
		unread: 0,
		saves: samples.map(sample => ({...identify(sample), status: sample.status, norm: sample.norm})),
		layers: layersOf(tracks, {saves, findings, tensorText}),
		findings,
		last_good: lastGood ?? null,
		resume: null,
	};
	return {history, advise: async () => troubleStep === undefined ? null : pinAdvice ?? resumeAdvice(good)};
}

const identify = ({name, row, step}: Sample) => ({name, path: row?.save.path ?? null, step});

/** The log's curves, and a point at each save for any other metric. */
function curvesOf({log}: OpenRun, saves: Candidate[]): JsonCurves {
	const logged = curvesForJson(log.curves);
	const ofSaves = new Map<string, JsonCurves[string]>();
	for (const {step, metrics = {}} of saves) {
		for (const [name, value] of Object.entries(metrics).filter(([name]) => !Object.hasOwn(logged, name))) {
			getOrInsert(ofSaves, name, () => []).push([step, value]);
		}
	}

	return {...logged, ...Object.fromEntries(ofSaves)};
}

/** `good` holds the good saves before the trouble, oldest first. */
async function resumeAdvice(good: Sample[]): Promise<string> {
	const present = good.flatMap(({row}) => row && isGood(row) ? row.save : []);
	const save = present.findLast(candidate => isResumable(candidate)) ?? present.at(-1);
	if (!save) {
		return good.length > 0
			? 'The saves from before the trouble have been rotated away. No pin of one lies beside the run.'
			: 'There is no good save from before the trouble.';
	}

	if (!isResumable(save)) {
		return `${save.path} holds weights only, so a new run can start from it but this one cannot resume.`;
	}

	const howTo = await howToResume(save.path, save.companions);
	return save === good.at(-1)?.row?.save ? howTo : `The last one that can be resumed from is ${save.name}. ${howTo}`;
}
