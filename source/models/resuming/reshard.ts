// Puts a reshard where its trainer will load it, and says how to resume from the result.
import {UserError} from '../../core/errors.js';
import {mention} from '../../core/mentions.js';
import {textOutput} from '../../engine/plan.js';
import {holdsStateFiles} from '../../formats/deepspeed/files.js';
import {tensorComponents} from '../../formats/reshard-target.js';
import {takeInventory} from '../../saves/inventory.js';
import {carriedRecordName} from '../../saves/inventory/carried.js';
import {enclosingSave} from '../../saves/names.js';
import {requireSound} from '../../saves/open.js';
import type {SaveToResume} from '../../saves/resume-facts.js';
import {resumabilityOf} from '../../saves/resume.js';
import {openSave, saveAround} from '../../saves/save.js';
import {trackerNaming} from '../../saves/trackers.js';
import type {Trainer} from '../../saves/trainer.js';
import {shardedTrainer} from '../../saves/trainers/sharded.js';
import {isDirectory, isFile, namesIn} from '../../storage/files.js';
import {basename, dirname, join, relative} from '../../storage/location.js';
import {type Conversion, copiedSideFile} from '../conversions/conversion.js';
import {inDirectory, redistributeEnergon} from '../conversions/reshard-side-files.js';
import {
	type Receipt, type ReshardLayout, type ReshardOptions, conversionOf, filesWith, layOutReshard, withCarriedRecord,
} from '../conversions/reshard.js';
import {type ResumeAdvice, type ResumeRequest, adviceOf, planEnergon, prerequisite} from './advice.js';
import {type TrainedSave, describeTrainedSave, inPlace} from './trained-save.js';

export type ReshardRequest = ReshardOptions & Pick<ResumeRequest, 'redist'> & {destination: string; asRun?: boolean};

export type ResumableReceipt = Receipt & {
	/** How the trainer goes on from the result. */
	resume: ResumeAdvice;
};

export async function prepareReshard(source: string, request: ReshardRequest): Promise<Conversion<ResumableReceipt>> {
	const {layout, trained} = await layOutSave(source, request);
	const isRole = trained.trainer.modelFolders?.includes(basename(layout.directory)) === true;
	if (isRole && !request.toSharded) {
		return reshardOfPart(layout, trained, request);
	}

	const trainer = request.toSharded ? shardedTrainer : trained.trainer;
	const placed = place(layout, {...trained, trainer}, request);
	const save: SaveToResume = {...inPlace(trained, request.worldSize), ...placed.save};
	requireLoadable(save, {...trained, trainer}, request);

	// State in the save has been redistributed with it. State beside it has not, unless the save was copied for that.
	const isCarried = (home: string): boolean => home === trained.path || !trained.checkpoint.reshard;
	const isDone = request.worldSize !== undefined && trained.energonStates.every(({home}) => isCarried(home));
	const pending = planEnergon({...trained, energonStates: isDone ? [] : trained.energonStates}, request);
	const workers = placed.parts.find(({details}) => details?.num_workers)?.details?.num_workers;
	const energon = isDone && workers ? {directory: save.path, workers} : pending.energon;
	const facts = trainer.resume({...save, energon, fsdpSizes: fsdpSizesOf(layout)});

	const atRisk = pending.first.length > 0 ? {dataloader: 'at-risk'} as const : {};
	const onLoading = filesWith({components: {...facts.components, ...atRisk}});
	const conversion = conversionOf({inputs: placed.inputs, parts: [...placed.parts, onLoading]}, request);
	const reasons = [...lacksOf(trained, request), ...placed.first, ...facts.first ?? []];
	const resume = adviceOf({...trained, path: save.path, trainer, worldSize: request.worldSize}, {
		...facts,
		isUniversal: save.isUniversal,
		first: [...reasons.map(reason => prerequisite(reason)), ...pending.first],
		components: conversion.details.components,
		notes: [...conversion.details.notes, ...facts.notes ?? [], ...pending.notes],
	});
	return {...conversion, details: {...conversion.details, resume}};
}

const fsdpSizesOf = ({parts}: ReshardLayout): Record<string, number> => Object.fromEntries(parts
	.flatMap(({fsdpSize, outputs}) => fsdpSize === undefined ? [] : [[dirname(outputs[0]!.name), fsdpSize]]));

function lacksOf({inventory, checkpoint}: TrainedSave, {toSharded}: ReshardRequest): string[] {
	const {lacks} = resumabilityOf(inventory, checkpoint);
	const isExpected = toSharded || lacks.length === 0 || checkpoint.format === 'energon';
	return isExpected ? [] : [`The source lacks ${lacks.join(' and ')}, so training does not go on as it would have.`];
}

async function layOutSave(source: string, request: ReshardRequest) {
	try {
		const layout = layOutReshard(source, request);
		const checkpoint = layout.inputs[0]!;
		const inventory = takeInventory(saveAround(checkpoint.path, source))!;
		return {layout, trained: await describeTrainedSave(checkpoint, inventory)};
	} catch (error) {
		if (!(error instanceof UserError && error.code === 'nothing-to-reshard') || request.dropOptimizer) {
			throw error;
		}

		const {main, inventory} = openSave(source, {...request, optimizer: true});
		const trained = await describeTrainedSave(main, inventory);
		if (trained.energonStates.length === 0 || request.worldSize === undefined || inventory.base !== trained.path) {
			throw error;
		}

		return {layout: copyWithEnergon(trained, request.worldSize), trained};
	}
}

/** The tensors load at any size, so they are copied, and only the dataloader's state is divided anew. */
function copyWithEnergon({path, inventory, checkpoint, energonStates, savedSize}: TrainedSave, worldSize: number) {
	requireSound(checkpoint);
	const replaced = new Set(energonStates.flatMap(({files}) => files));
	const others = inventory.files.filter(({name, path: file}) => !replaced.has(file) && name !== carriedRecordName);
	const links = others.filter(file => !isFile(file.path));
	const copies = filesWith({
		outputs: others.filter(file => !links.includes(file)).map(file => copiedSideFile(file)),
		warnings: links.map(({name}) => `Left out ${name}, which is not a regular file.`),
		components: tensorComponents(checkpoint.hasOptimizer, {worldSize, dropOptimizer: false}),
	});
	const states = energonStates.map(({folder, files}) =>
		inDirectory(folder, redistributeEnergon(files, savedSize, worldSize)));
	return {directory: path, inputs: [checkpoint], parts: withCarriedRecord(path, [copies, ...states])};
}

/** One role of verl's can be put together with the others by hand, so it may have any name. */
function reshardOfPart(layout: ReshardLayout, trained: TrainedSave, request: ReshardRequest) {
	const whole = enclosingSave(trained.path);
	const reason = `${layout.directory} is only a part of a save. For one that ${trained.trainer.label} resumes from, `
		+ `reshard ${whole}.`;
	if (request.asRun) {
		throw new UserError('option-not-applicable', reason, {option: '--as-run', save: whole});
	}

	const conversion = conversionOf(layout, request);
	const {components, notes} = conversion.details;
	const subject = {...trained, path: request.destination, worldSize: request.worldSize};
	const resume = adviceOf(subject, {first: [prerequisite(reason)], components, notes});
	return {...conversion, details: {...conversion.details, resume}};
}

type Placed = Pick<ReshardLayout, 'inputs' | 'parts'> & {
	save: Pick<SaveToResume, 'path' | 'names' | 'isTracked' | 'isUniversal'>;
	first: string[];
};

function place(layout: ReshardLayout, trained: TrainedSave, request: ReshardRequest): Placed {
	const {destination, asRun, toSharded} = request;
	const {checkpoint, trainer} = trained;
	const isUniversal = checkpoint.format === 'deepspeed' && !toSharded;
	const names = layout.parts.flatMap(({outputs}) => outputs.map(({name}) => name));
	if (isUniversal && holdsStateFiles(namesIn(trained.path))) {
		return placeTag(layout, trained, request);
	}

	if (!asRun) {
		return {...layout, save: {path: destination, names, isTracked: false, isUniversal}, first: []};
	}

	const name = nameInRun(trained, toSharded);
	if (trainer.saveName.test(basename(destination)) && trainer.whyUnloadableAt) {
		const message = `With ${mention('asRun')}, the destination is the run's directory, and ${name} goes inside it. `
			+ `Give ${dirname(destination)}, or another name.`;
		throw new UserError('wrong-destination', message, {path: destination, expected: dirname(destination)});
	}

	// A loop may keep its model in a folder of the save.
	const folder = join(name, toSharded || isUniversal ? '' : relative(trained.path, layout.directory));
	const tracker = checkpoint.format === 'energon' ? undefined : trackerNaming(trainer, name);
	const trackerFile = filesWith({outputs: tracker ? [textOutput(tracker.file, tracker.value)] : []});
	return {
		inputs: layout.inputs,
		parts: [...layout.parts.map(part => inDirectory(folder, part)), trackerFile],
		save: {path: join(destination, name), names, isTracked: tracker !== undefined, isUniversal},
		first: [],
	};
}

/** A universal checkpoint is a tag with its tracker beside it, which makes it a run already. */
function placeTag(layout: ReshardLayout, {path, trainer}: TrainedSave, request: ReshardRequest): Placed {
	const {destination, asRun} = request;
	const [run, tag] = [dirname(path), basename(path)];
	const twinRun = trainer.twinRunOf?.(run);
	const saveIn = (directory: string) => ({path: join(directory, tag), names: [], isTracked: true, isUniversal: true});
	if (twinRun === undefined) {
		return {...layout, save: saveIn(destination), first: []};
	}

	const [own, other] = [basename(run), basename(twinRun)];
	if (!asRun) {
		if (basename(destination) !== own) {
			const expected = join(destination, own);
			throw unloadable(`${trainer.label} looks for this model in a folder named ${own}.`, destination, expected);
		}

		const advice = `Reshard ${join(twinRun, tag)} into ${join(dirname(destination), other)} too, or that model `
			+ `starts afresh. ${mention('asRun')} does both.`;
		return {...layout, save: saveIn(destination), first: isDirectory(twinRun) ? [advice] : []};
	}

	const twin = isDirectory(twinRun) ? layOutReshard(join(twinRun, tag), request) : {inputs: [], parts: []};
	return {
		inputs: [...layout.inputs, ...twin.inputs],
		parts: [
			...layout.parts.map(part => inDirectory(own, part)),
			...twin.parts.map(part => inDirectory(other, part)),
		],
		save: saveIn(join(destination, own)),
		first: [],
	};
}

function nameInRun({path, step, trainer}: TrainedSave, toSharded: boolean): string {
	const name = step === undefined ? undefined : trainer.nameFor?.(step);
	if (name === undefined && trainer.takesStepFromName) {
		const message = `${trainer.label} reads the step from a save's name, and ${basename(path)} gives none. `
			+ `Leave out ${mention('asRun')}, and name the destination as the trainer would have.`;
		throw new UserError('unknown-step', message, {path});
	}

	return name ?? (toSharded ? 'checkpoint' : basename(path));
}

function requireLoadable({path, names}: SaveToResume, trained: TrainedSave, request: ReshardRequest): void {
	const {destination, asRun} = request;
	const {step, trainer} = trained;
	const reason = trainer.whyUnloadableAt?.(path, {step, names});
	// A lone folder of rank files, with no step in its name, is no save of the trainer's either.
	const isWholeSave = step !== undefined || trained.checkpoint.path !== trained.path;
	if (reason !== undefined && isWholeSave) {
		throw unloadable(reason, destination, asRun ? undefined : loadablePath(trainer, destination, {step, names}));
	}
}

function loadablePath(trainer: Trainer, destination: string, save: {step?: number; names: string[]}) {
	const {step, names} = save;
	const runs = step === undefined ? [] : [destination, dirname(destination)];
	const paths = runs.map(run => join(run, trainer.nameFor!(step!)));
	const ordered = trainer.saveName.test(basename(destination)) ? paths.toReversed() : paths;
	return ordered.find(path => trainer.whyUnloadableAt!(path, {step, names}) === undefined);
}

function unloadable(reason: string, destination: string, expected: string | undefined): UserError {
	const advice = expected === undefined
		? 'Choose another destination.'
		: `Give ${expected}, or add ${mention('asRun')}, which makes the destination a run with that save in it.`;
	return new UserError('wrong-destination', `${reason} ${advice}`, {path: destination, expected: expected ?? null});
}
