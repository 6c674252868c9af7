import type {Evidence} from '../../core/checkpoint.js';
import {type Fault, type Problem, DamageError, worstFirst} from '../../core/errors.js';
import {listSome} from '../../core/text.js';
import type {Control} from '../../engine/control.js';
import {type Plan, readingPlan} from '../../engine/plan.js';
import {type RunPlanOptions, runPlan} from '../../engine/run.js';
import {readConfig} from '../../formats/hf/config.js';
import {missingModelPieces, partsNeededLikeSiblings, signsOfPartialCopy} from '../../saves/half-copied.js';
import {parseSaveName} from '../../saves/names.js';
import {neighboursOf} from '../../saves/neighbours.js';
import {locateCheckpoint} from '../../saves/open.js';
import {type OpenSave, openSave, withFolders} from '../../saves/save.js';
import {relative} from '../../storage/location.js';
import {checkFit} from '../fit/check.js';
import {configAndTokenizerOf} from '../model-files.js';
import {checkpointWarnings} from '../weight-warnings.js';
import {type TensorStatistics, Findings} from './findings.js';
import {baseDirectoryOf} from './inspect.js';

export type Verdict = {
	/** Where the main model's data lies. */
	path: string;
	status: 'ok' | Fault;
	/** The weakest check that covers the bytes of the weights. */
	evidence: Evidence;
	warnings: string[];
	/** The one that decides the status is first. `file` is relative to `path`. */
	problems: Array<{file: string | null; tensor: string | null; message: string; rank: number | null}>;
	world_size: number | null;
	/** The L2 norm of the main model's finite weights. */
	norm: number | null;
	/** Equal for two saves of a run with the same weights. Compare only those from one version of ckptop. */
	signature: string | null;
	step: number | null;
	/** Whether the save is `ok` and has all that its trainer needs to go on. */
	resumable: boolean;
	/** What a save of weights only would also need for that. */
	lacks: string[];
	/** Files in the save that have no role, or no structure that ckptop can check. */
	unchecked: string[];
	statistics?: Record<string, TensorStatistics>;
};

export type VerifyOptions = {
	key?: string;
	manifest?: string;
	quick?: boolean;
	/** Does the reading, if that is not to happen in this process. */
	run?: (plan: Plan, control: Control, options: RunPlanOptions) => Promise<void>;
};

// A trainer's output directory may hold any number of logs beside its model.
const mostUncheckedListed = 1000;

/**
Damage gives a verdict. An I/O error, a cancellation or a file that changes meanwhile is thrown instead, since it says
nothing about the checkpoint.
*/
export async function verifyCheckpoint(source: string, options: VerifyOptions, control: Control): Promise<Verdict> {
	const {key, manifest, quick = false, run = runPlan} = options;
	let opened: OpenSave;
	try {
		opened = openSave(source, {key, manifest, optimizer: !quick});
	} catch (error) {
		if (error instanceof DamageError) {
			const located = locateCheckpoint(source, key);
			return verdictOf(located && !located.lacksMainModel ? located.path : source, [error.problem]);
		}

		throw error;
	}

	const save = await withFit(withNeighbours(opened));
	const {main, others} = save;
	const oddities = checkpointWarnings({...main, problems: save.problems}, {checksSizes: false});
	const warnings = [...main.warnings, ...oddities, ...save.warnings];
	if (quick || save.problems.length > 0) {
		return {...verdictOf(main.path, save.problems, save), warnings};
	}

	const findings = new Findings(save);
	const damage = new Map<string, Problem>();
	const fileTables = [main, ...others].map(({fileTable}) => fileTable).filter(({files}) => files.length > 0);
	await run(readingPlan(findings.measurements(), true, fileTables), control, {
		phase: 'verify',
		onFinding(finding) {
			findings.add(finding);
		},
		onProblem(problem) {
			damage.set(`${problem.file} ${problem.message}`, problem);
		},
	});

	const damaged = [...damage].toSorted(([a], [b]) => a < b ? -1 : 1).map(([, problem]) => problem);
	// A wrong checksum says more exactly what is wrong than a reader's suspicion does.
	const suspected = damaged.length === 0 ? [main, ...others].flatMap(({suspicions}) => suspicions) : [];
	const problems = withFolders([...damaged, ...suspected, ...findings.problems()], save);
	const verdict = {
		...verdictOf(main.path, problems, save),
		evidence: findings.evidence(),
		warnings: [...warnings, ...findings.warnings()],
	};
	// The bytes of GGUF's blocks have no norm.
	if (damaged.length > 0 || main.weights.length === 0 || main.weights.some(({blocks}) => blocks)) {
		return verdict;
	}

	return {...verdict, norm: findings.norm(), signature: findings.signature(), statistics: findings.statistics()};
}

type JudgedSave = OpenSave & {warnings: string[]};

/** Adds what the other saves of the run show about this one. */
function withNeighbours(save: OpenSave): JudgedSave {
	const {inventory, problems, unchecked} = save;
	if (problems.length > 0) {
		return {...save, warnings: []};
	}

	const neighbours = neighboursOf(inventory.path);
	const lacks = save.resumable ? partsNeededLikeSiblings(inventory, neighbours) : save.lacks;
	const signs = signsOfPartialCopy(inventory, neighbours);
	const warnings = signs.map(sign => `The save may be an unfinished copy: ${sign}.`);

	// The Trainer puts its final model in the directory that holds its saves.
	const folders = new Set(unchecked.filter(name => name.includes('/')).map(name => name.split('/')[0]!));
	const inner = [...folders].filter(name => parseSaveName(name).isExact);
	if (inner.length > 0) {
		warnings.push(`${inventory.path} is also a run. Only the model at its top was verified, and not `
			+ `${listSome(inner, 2)}. \`ckptop latest ${inventory.path}\` finds the newest good save.`);
	}

	const missing = missingModelPieces(inventory, neighbours);
	return {...save, problems: missing, lacks, resumable: lacks.length === 0, warnings};
}

/** Adds what the fit check finds. What an export would repair is no fault of the save. */
async function withFit(save: JudgedSave): Promise<JudgedSave> {
	const {main} = save;
	if (save.problems.length > 0 || main.unconvertible !== undefined || main.weights.length === 0) {
		return save;
	}

	let config;
	try {
		config = readConfig(main.sideFiles);
	} catch (error) {
		if (error instanceof DamageError) {
			return {...save, warnings: [...save.warnings, error.message]};
		}

		throw error;
	}

	const isSavedModel = main.format === 'hf';
	const planned = {tensors: main.weights, config, files: configAndTokenizerOf(main), warnings: [], details: {}};
	const {model, misfits} = await checkFit(planned, {mayHaveOtherNames: true});
	// A trainer builds its model without this config. So the save is at fault only where its tensors disagree among
	// themselves, or where save_pretrained, which writes every tensor, lacks one. Others may leave out what is frozen.
	const faults = misfits.filter(({code, isIsolated}) =>
		isIsolated === true || (isSavedModel && code === 'missing-weight'));
	const problems = faults.map(({code, message, tensor}): Problem =>
		({status: code === 'missing-weight' ? 'incomplete' : 'corrupt', message, tensor}));
	const others = misfits.filter(misfit => !faults.includes(misfit)).map(({message}) => message);
	return {...save, problems, warnings: [...save.warnings, ...model.warnings, ...others]};
}

function verdictOf(path: string, problems: Problem[], save?: OpenSave): Verdict {
	const base = baseDirectoryOf(save?.main ?? {path});
	const ranks = new Map(save?.main.fileTable.files.map(file => [file.path, file.rank]));
	const sorted = worstFirst(problems);
	return {
		path,
		status: sorted[0]?.status ?? 'ok',
		evidence: 'structure',
		warnings: [],
		problems: sorted.map(({file, tensor, message, rank}) => ({
			file: file === undefined ? null : relative(base, file),
			tensor: tensor ?? null,
			message,
			rank: rank ?? ranks.get(file ?? '') ?? null,
		})),
		world_size: save?.main.worldSize ?? null,
		norm: null,
		signature: null,
		step: save?.main.step ?? null,
		resumable: problems.length === 0 && save?.resumable === true,
		lacks: save?.lacks ?? [],
		unchecked: save?.unchecked.slice(0, mostUncheckedListed) ?? [],
	};
}
