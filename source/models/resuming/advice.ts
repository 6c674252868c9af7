// How a trainer goes on from a save: its own facts, together with those of the save's format and dataloader.
import {FileError, UserError, unlessDamaged} from '../../core/errors.js';
import {shellLine} from '../../core/shell.js';
import {plural} from '../../core/text.js';
import {withoutDigits} from '../../formats/energon/files.js';
import {openStateFiles} from '../../formats/energon/read.js';
import type {Component, ComponentOutcome} from '../../formats/format.js';
import {dataloaderRanks, groupEnergonFiles, redistribute} from '../../saves/energon-state.js';
import {requireSound} from '../../saves/open.js';
import type {ResumeFacts, SaveToResume} from '../../saves/resume-facts.js';
import {openSave} from '../../saves/save.js';
import type {Trainer} from '../../saves/trainer.js';
import {exists, namesIn, statOf} from '../../storage/files.js';
import {basename, dirname, join} from '../../storage/location.js';
import {type TrainedSave, describeTrainedSave, inPlace} from './trained-save.js';

/** `unsaved`: the save holds none, so the job starts it afresh, or works it out by itself. */
export type ResumeOutcome = ComponentOutcome | 'unsaved';

export type Prerequisite = {
	reason: string;
	/** The command that sees to it, quoted for a shell, if ckptop can. */
	command: string | null;
	/** If it is a loss that may be accepted, the code with which `reshard` goes ahead. */
	allow: string | null;
};

/** These are keys of the commands' JSON. */
export type ResumeAdvice = {
	/** The save that the trainer will load. */
	path: string;
	trainer: string;
	step: number | null;
	saved_world_size: number | null;
	world_size: number | null;
	/** Whether nothing must be done first. The other keys say how things stand once it has been. */
	ready: boolean;
	first: Prerequisite[];
	/** The words to add to the command that starts the trainer. */
	flags: string[];
	/** The same, quoted for a shell. */
	quoted_flags: string;
	/** The lines for a script or a recipe. */
	python: string | null;
	/** What to merge into DeepSpeed's config. */
	deepspeed_config: Record<string, unknown> | null;
	components: Record<Component, ResumeOutcome>;
	notes: string[];
};

export const prerequisite = (reason: string, rest: Partial<Prerequisite> = {}): Prerequisite =>
	({reason, command: null, allow: null, ...rest});

// With round_robin_gradients, DeepSpeed scrambles any universal checkpoint, whichever job saved it.
const universalConfig = {checkpoint: {load_universal: true}, zero_optimization: {round_robin_gradients: false}};
const universalNote = 'Turn load_universal off once the job has saved again, since its own saves are not universal.';

type Findings = Omit<ResumeFacts, 'first'> & {first: Prerequisite[]; isUniversal?: boolean};
type Subject = {path: string; trainer: Trainer; step?: number; savedSize?: number; worldSize?: number};

export function adviceOf({path, trainer, step, savedSize, worldSize}: Subject, findings: Findings): ResumeAdvice {
	const {first, flags = [], python, components, notes = [], isUniversal} = findings;
	const unsaved = {weights: 'unsaved', optimizer: 'unsaved', scheduler: 'unsaved', rng: 'unsaved'} as const;
	return {
		path,
		trainer: trainer.label,
		step: step ?? null,
		saved_world_size: savedSize ?? null,
		world_size: worldSize ?? savedSize ?? null,
		ready: first.length === 0,
		first,
		flags,
		quoted_flags: shellLine(flags),
		python: python ?? null,
		deepspeed_config: isUniversal ? universalConfig : null,
		components: {...unsaved, dataloader: 'unsaved', ...components},
		notes: [...new Set([...notes, ...isUniversal ? [universalNote] : []])],
	};
}

export type ResumeRequest = {
	worldSize: number | undefined;
	/** Where redistributed dataloader state is to go, and the command that puts it there. */
	redist?: {directory: string; command: (files: string[], destination: string, ranks: number) => string};
};

/** For a sound save that the trainer is to load where it lies. */
export function adviseInPlace(trained: TrainedSave, request: ResumeRequest): ResumeAdvice {
	const {trainer, checkpoint, step} = trained;
	const save = inPlace(trained, request.worldSize);
	const dataloader = planEnergon(trained, request);
	const facts = trainer.resume({...save, energon: dataloader.energon});
	const faults = checkpoint.loadFaults?.() ?? [];
	const misnamed = trainer.whyUnloadableAt?.(save.path, {step, names: save.names});
	const reasons = [misnamed, whyTiedToRanks(save), ...facts.first ?? []].filter(reason => reason !== undefined);
	return adviceOf({...trained, worldSize: request.worldSize}, {
		...facts,
		isUniversal: save.isUniversal,
		first: [...reasons.map(reason => prerequisite(reason)), ...dataloader.first],
		components: Object.assign(
			{...savedComponents(trained, save.newSize), ...facts.components, ...dataloader.components},
			...faults.map(({components}) => components),
		) as Findings['components'],
		notes: [...faults.map(({message}) => message), ...facts.notes ?? [], ...dataloader.notes],
	});
}

/** One paragraph on resuming from a save at the size that trained it. Empty if the save has gone meanwhile. */
export async function howToResume(source: string, companions?: string[]): Promise<string> {
	try {
		const {main, inventory} = openSave(source, {companions});
		return inOneParagraph(adviseInPlace(await describeTrainedSave(main, inventory), {worldSize: undefined}));
	} catch (error) {
		if (error instanceof UserError) {
			return exists(source) ? `How to resume from it is not known: ${error.message}` : '';
		}

		throw error;
	}
}

function inOneParagraph({trainer, first, quoted_flags: flags, python, notes, ...advice}: ResumeAdvice): string {
	const ways = [flags !== '' && `start ${trainer} with ${flags}`, python !== null && `in Python: ${python}`];
	const way = ways.filter(Boolean).join(' · ');
	const config = advice.deepspeed_config && `Put ${JSON.stringify(advice.deepspeed_config)} in the DeepSpeed config.`;
	return [...first.map(({reason}) => reason), config, way === '' ? notes[0] : `To resume, ${way}`]
		.filter(Boolean).join(' ');
}

/** What becomes of each part if every rank loads the file with its own number, as most trainers have it. */
function savedComponents({inventory, checkpoint, savedSize = 1}: TrainedSave, newSize: number | undefined) {
	const roles = new Set<string>([...inventory.files, ...inventory.sharedFiles].map(({role}) => role));
	const has = (component: Component): boolean =>
		roles.has(component) || checkpoint.embedded?.includes(component) === true;
	const perRank = newSize === undefined ? 'exact' : (newSize > savedSize ? 'reset' : 'copied');
	const components: ResumeFacts['components'] = {
		...checkpoint.format !== 'energon' && {weights: 'exact'},
		...(checkpoint.hasOptimizer || has('optimizer')) && {optimizer: 'exact'},
		...has('scheduler') && {scheduler: 'exact'},
		...has('rng') && {rng: perRank},
		...has('dataloader') && {dataloader: perRank},
	};
	return components;
}

const optimizerOfRank = /^(?:optimizer(?:_\d+)?_rank\d+\.bin|rank\d+-of-\d+-optimizer\.pt)$/;

/** For the layouts that load only at their own size, and that ckptop cannot reshard. */
function whyTiedToRanks({checkpoint, names, savedSize, newSize}: SaveToResume): string | undefined {
	const {format, unconvertible, worldSize = 1} = checkpoint;
	if (newSize === undefined || savedSize === undefined) {
		return undefined;
	}

	if (format === 'deepspeed' && unconvertible !== undefined) {
		const modelRanks = savedSize / worldSize;
		if (!names.some(name => name.endsWith('_optim_states.pt'))) {
			const advice = `Choose a multiple of ${modelRanks} ranks: ${unconvertible}.`;
			return newSize % modelRanks === 0 ? undefined : advice;
		}

		return `DeepSpeed loads it only on ${plural(savedSize, 'rank')}, and ckptop cannot reshard it: `
			+ `${unconvertible}. DeepSpeed's ds_to_universal.py converts some such saves.`;
	}

	const isPerRank = names.some(name => optimizerOfRank.test(name))
		|| ((format === 'torch' || format === 'hf') && worldSize > 1);
	return isPerRank
		? `Each of its ${plural(savedSize, 'rank')} saved a file of its own, which ckptop cannot re-cut. `
		+ 'Resume at that size, unless the script re-cuts them itself.'
		: undefined;
}

type EnergonPlan = Pick<SaveToResume, 'energon'> & Required<Pick<Findings, 'first' | 'notes' | 'components'>>;

/** Energon restores a state at another number of ranks or workers without an error, and then yields wrong samples. */
export function planEnergon(
	{energonStates, savedSize}: Pick<TrainedSave, 'energonStates' | 'savedSize'>,
	{worldSize, redist}: ResumeRequest,
): EnergonPlan {
	const plan: EnergonPlan = {first: [], notes: [], components: {}};
	for (const {home, folder, files} of energonStates) {
		try {
			const state = openStateFiles(files);
			requireSound(state);
			const savedRanks = state.worldSize!;
			const ranks = worldSize === undefined ? savedRanks : dataloaderRanks(savedRanks, savedSize, worldSize);
			if (ranks === savedRanks) {
				plan.energon ??= {directory: home, workers: state.details.workers_per_rank ?? undefined};
				plan.components.dataloader ??= 'exact';
				continue;
			}

			const {components, notes, details} = redistribute(state, savedSize, worldSize!);
			const directory = redist ? join(redist.directory, basename(home)) : home;
			const reason = `Redistribute the Energon dataloader state in ${dirname(files[0]!)}, from `
				+ `${plural(savedRanks, 'rank')} to ${ranks}. As it is, Energon would yield the wrong samples.`;
			const sources = energonStates.length === 1 ? [dirname(files[0]!)] : files;
			const command = redist?.command(sources, join(directory, folder), ranks) ?? null;
			if (!redist || !isRedistributed(files, join(directory, folder), {ranks, workers: details?.num_workers})) {
				plan.first.push(prerequisite(reason, {command}));
			}

			plan.energon ??= {directory, workers: details?.num_workers};
			plan.components.dataloader = plan.components.dataloader === 'reset' ? 'reset' : components.dataloader;
			plan.notes.push(`The job must read its dataloader's state from ${join(directory, folder)}.`, ...notes);
		} catch (error) {
			if (!(error instanceof UserError) || error instanceof FileError) {
				throw error;
			}

			plan.first.push(prerequisite(`Its Energon dataloader state cannot be used: ${error.message}`));
			plan.components.dataloader = 'reset';
		}
	}

	return plan;
}

/** Whether `redist` has written these files' state there. What is older than they are is of an earlier attempt. */
function isRedistributed(files: string[], directory: string, wanted: {ranks: number; workers?: number}): boolean {
	const kindOf = (file: string): string => withoutDigits(basename(file)).replace(/_rank\W*(?=\.\w+$)/, '');
	const written = groupEnergonFiles(namesIn(directory).map(name => ({path: join(directory, name)})))
		.find(([first]) => kindOf(first!.path) === kindOf(files[0]!))?.map(({path}) => path);
	const timesOf = (paths: string[]): number[] => paths.map(path => statOf(path)?.modifiedAt ?? Number.NaN);
	if (!written || !(Math.min(...timesOf(written)) >= Math.max(...timesOf(files)))) {
		return false;
	}

	const state = unlessDamaged(() => {
		const opened = openStateFiles(written);
		requireSound(opened);
		return opened;
	});
	return state?.worldSize === wanted.ranks && state.details.workers_per_rank === wanted.workers;
}
