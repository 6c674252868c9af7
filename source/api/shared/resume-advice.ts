// Works out the answer of `resume`: which save, whether it is sound, and which command would make it fit.
import {allowableCodes} from '../../core/allow.js';
import {DamageError, FileError, UserError} from '../../core/errors.js';
import {mention} from '../../core/mentions.js';
import {plural} from '../../core/text.js';
import {requireValidWorldSize} from '../../models/conversions/reshard.js';
import type {Verdict} from '../../models/examine/verify.js';
import {
	type Prerequisite, type ResumeAdvice, adviceOf, adviseInPlace, prerequisite,
} from '../../models/resuming/advice.js';
import {prepareReshard} from '../../models/resuming/reshard.js';
import {type TrainedSave, describeTrainedSave} from '../../models/resuming/trained-save.js';
import {findPinAt} from '../../output/pin-records.js';
import {entryAt} from '../../runs/entries.js';
import {loadSave, openRun} from '../../runs/read-run.js';
import {exportsDirectory} from '../../runs/root.js';
import {verifyAndStore} from '../../runs/verify-save.js';
import {isRunDirectory} from '../../saves/boundaries.js';
import {takeInventory} from '../../saves/inventory.js';
import {enclosingSave} from '../../saves/names.js';
import {locateCheckpoint} from '../../saves/open.js';
import {openSave} from '../../saves/save.js';
import {isDirectory, namesIn, realPath} from '../../storage/files.js';
import {basename, dirname, join} from '../../storage/location.js';
import {argumentsOf, formatCommandLine} from '../define/command-line.js';
import type {Context} from '../define/command.js';
import {reshardCommand} from '../reshard.js';
import {newRunName, redistInto} from './resuming.js';
import {chooseSaves, warningAbout} from './saves.js';

export type Resuming = ResumeAdvice & {
	/** The save that was looked at. It is `path`, unless it must be resharded first. */
	src: string;
	/** Whether `reshard` can write it for another world size, without a change of format. */
	can_reshard: boolean;
};

type RunPlaces = {logs?: string[]; keptDir?: string};

type Question = RunPlaces & {src: string; worldSize?: number; quick?: boolean};

export async function adviseResuming(question: Question, context: Context): Promise<Resuming> {
	const {src, worldSize, quick, logs, keptDir} = question;
	requireValidWorldSize(worldSize);
	const path = await chooseSave(src, {logs, keptDir}, context);
	const warnOfSave = async (): Promise<void> => {
		// The choice among a run's saves has given that warning already.
		context.warn(...quick === true || isRun(src) ? [] : await warningFromRun(path, {logs, keptDir}));
	};

	const opened = openUnlessDamaged(path);
	if (opened instanceof DamageError) {
		await warnOfSave();
		const advice = adviceOf({path, trainer: takeInventory(path)!.trainer, worldSize}, unusable(opened.problem));
		return {...advice, src: path, can_reshard: false};
	}

	const trained = await describeTrainedSave(opened.main, opened.inventory);
	const verdict = opened.problems.length > 0 ? undefined : await verdictOn(opened.inventory.path, {quick}, context);
	await warnOfSave();
	const problem = opened.problems[0] ?? problemIn(verdict);
	const advice = problem
		? adviceOf({...trained, worldSize}, unusable(problem))
		: await advise(trained, verdict?.lacks ?? opened.lacks, worldSize);
	const canReshard = opened.main.reshard !== undefined || trained.energonStates.length > 0;
	return {...advice, src: trained.path, can_reshard: canReshard};
}

const isRun = (source: string): boolean => isRunDirectory(source)
	|| (isDirectory(source) && !locateCheckpoint(source) && namesIn(source).some(name => name.endsWith('.ckpt')));

/** Only the run's log shows that a sound save came after a divergence. */
async function warningFromRun(path: string, places: RunPlaces): Promise<Array<string | undefined>> {
	if (!isRun(dirname(path))) {
		return [];
	}

	const run = await openRun(dirname(path), {...places, scope: 'files'});
	const row = run.rows.find(({save}) => save.name === basename(path));
	if (row) {
		await run.readWithSiblings(row);
	}

	return [run.log.problem, row && await warningAbout(row, run)];
}

async function chooseSave(source: string, places: RunPlaces, context: Context): Promise<string> {
	if (!isRun(source)) {
		return locateCheckpoint(source) ? enclosingSave(source) : source;
	}

	const [row] = await chooseSaves(source, places, context);
	if (!row) {
		throw new UserError('no-good-checkpoint', `${source} holds no checkpoint that verifies.`, {path: source});
	}

	return row.save.path;
}

function openUnlessDamaged(path: string): ReturnType<typeof openSave> | DamageError {
	try {
		return openSave(path);
	} catch (error) {
		if (error instanceof DamageError) {
			return error;
		}

		throw error;
	}
}

/** The stored one, if the files are as they were. */
async function verdictOn(path: string, {quick}: {quick?: boolean}, context: Context) {
	const save = await loadSave(await entryAt(path));
	if (save?.verdict !== undefined || quick) {
		return save?.verdict;
	}

	return verifyAndStore(path, {}, context.control());
}

type Fault = {status: string; message: string};

function problemIn(verdict: Pick<Verdict, 'status' | 'problems'> | undefined): Fault | undefined {
	return verdict && verdict.status !== 'ok'
		? {status: verdict.status, message: verdict.problems[0]?.message ?? ''}
		: undefined;
}

const unusable = ({status, message}: Fault) =>
	({first: [prerequisite(`Choose another save, since this one is ${status}: ${message}`)]});

async function advise(trained: TrainedSave, lacks: string[], worldSize: number | undefined): Promise<ResumeAdvice> {
	const {path, trainer, checkpoint, step, savedSize} = trained;
	if (lacks.length > 0 && checkpoint.format !== 'energon') {
		const reason = `Choose another save, since this one lacks ${lacks.join(' and ')}. `
			+ 'A new run can start from its weights.';
		return adviceOf({...trained, worldSize}, {first: [prerequisite(reason)], components: {weights: 'exact'}});
	}

	const run = dirname(path);
	const exports = exportsDirectory(trainer.twinRunOf?.(run) === undefined ? run : dirname(run));
	const destination = join(exports, newRunName(step, worldSize));
	const redist = redistInto(`${destination}-dataloader`);
	if (checkpoint.reshard && checkpoint.format !== 'energon' && (worldSize ?? savedSize) !== savedSize) {
		return adviseReshard(trained, {destination, worldSize: worldSize!});
	}

	if (trainer.resumesInPlace && findPinAt(realPath(path))) {
		const reason = `Copy the pin into a run with \`ckptop restore\`, since ${trainer.label} goes on to save `
			+ 'into the directory that it resumes from, and would rotate the pins away.';
		return adviceOf({...trained, worldSize}, {first: [prerequisite(reason)]});
	}

	return adviseInPlace(trained, {worldSize, redist});
}

/** Plans the reshard, so that the flags and the outcomes are those of its result. */
async function adviseReshard(
	trained: TrainedSave,
	{destination, worldSize}: {destination: string; worldSize: number},
	refusals: Prerequisite[] = [],
): Promise<ResumeAdvice> {
	const {path, savedSize = 1} = trained;
	const request = {destination, worldSize, asRun: true, toSharded: false, verify: false, allow: allowableCodes};
	try {
		const redist = redistInto(`${destination}-dataloader`);
		const {details} = await prepareReshard(path, {...request, redist, dropOptimizer: refusals.length > 0});
		const losses = details.losses.map(({code, message}) =>
			prerequisite(`${message} To reshard all the same, add ${mention('allow', code)}.`, {allow: code}));
		const values = {src: path, dst: destination, worldSize, asRun: true};
		const command = formatCommandLine(argumentsOf(reshardCommand, values));
		const reshard = prerequisite(`Reshard it, since it loads only on ${plural(savedSize, 'rank')}.`, {command});
		return {...details.resume, ready: false, first: [reshard, ...refusals, ...losses, ...details.resume.first]};
	} catch (error) {
		if (!(error instanceof UserError) || error instanceof FileError) {
			throw error;
		}

		const reason = `It loads only on ${plural(savedSize, 'rank')}, and a reshard is refused. ${error.message}`;
		return error.code === 'unsupported-optimizer' && refusals.length === 0
			? adviseReshard(trained, {destination, worldSize}, [prerequisite(error.message)])
			: adviceOf({...trained, worldSize}, {first: [prerequisite(reason)]});
	}
}
