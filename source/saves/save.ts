// Opens a whole save: its main model, its other models, and every further file that the trainer reads on resuming.
import {DamageError, type Problem, corrupt, incomplete, worstFirst} from '../core/errors.js';
import {listSome, plural} from '../core/text.js';
import {changedError} from '../storage/errors.js';
import {basename, dirname, isWithin, join, relative, sep} from '../storage/location.js';
import type {OpenCheckpoint, OpenOptions} from '../formats/format.js';
import {type Inventory, takeInventory} from './inventory.js';
import {readMetrics} from './metrics.js';
import {enclosingSave, isSavePart} from './names.js';
import {locateCheckpoint, openCheckpoint} from './open.js';
import {type PartContents, partContentsOf, readRemainingFiles} from './remaining-files.js';
import {type Resumability, resumabilityOf} from './resume.js';
import type {TrainerRecord} from './trainer.js';
import {adapterProblems} from './adapter.js';

export type OpenSave = Resumability & {
	inventory: Inventory;
	main: OpenCheckpoint;
	others: PartContents[];
	/** What is wrong with the structure of any part, worst first. */
	problems: Problem[];
	/** The relative names of the files that nothing vouches for. */
	unchecked: string[];
	readRecord: () => TrainerRecord;
};

/** A path or a key that names a save's second model, such as verl's critic, opens only that model's folder. */
export function openSave(source: string, options: OpenOptions = {}): OpenSave {
	const main = openCheckpoint(source, options);
	const save = saveAround(main.path, source);
	const inventory = takeInventory(save, options.companions);
	if (!inventory) {
		throw changedError(save);
	}

	const isOfLoop = inventory.trainer.isConvention === true && (main.format === 'torch' || main.format === 'hf');
	inventory.isWorldSizeUnknown = isOfLoop && !main.provesWorldSize;

	const problems = [
		...main.problems,
		...unfinishedFlag(inventory),
		...missingWeights(main),
		...adapterProblems(main, inventory),
	];
	const withShared = {...inventory, files: [...inventory.files, ...inventory.sharedFiles]};
	const otherModels: OpenCheckpoint[] = [];
	for (const part of inventory.parts.slice(1)) {
		try {
			otherModels.push(openCheckpoint(part, {optimizer: options.optimizer}));
		} catch (error) {
			if (!(error instanceof DamageError)) {
				throw error;
			}

			problems.push(error.problem);
		}
	}

	const remaining = readRemainingFiles(withShared, [main, ...otherModels], options.optimizer ?? false);
	const others = [...otherModels.map(model => partContentsOf(model)), ...remaining.contents];
	return {
		inventory,
		main,
		others,
		problems: worstFirst(withFolders([...problems, ...others.flatMap(part => part.problems)], {inventory, main})),
		unchecked: remaining.unchecked.map(({name}) => name),
		...holdsNoWeights(main) ? {resumable: false, lacks: ['weights']} : resumabilityOf(withShared, main),
		readRecord: () => readMetrics(save, main),
	};
}

/** The directory or file of the save whose main model lies at `model`. It is `model` itself for any other model. */
export function saveAround(model: string, source: string): string {
	// A renamed save, such as best/actor, can be recognised only by the path that led to it.
	const isRenamed = model !== source && isWithin(model, source) && isSavePart(relative(source, model).split(sep)[0]!);
	const save = isRenamed ? source : enclosingSave(model);
	const main = save === model ? undefined : locateCheckpoint(save);
	return main?.path === model && !main.lacksMainModel ? save : model;
}

/** The actor's files and the critic's have the same names, so a message about another part starts with its folder. */
export function withFolders(problems: Problem[], {inventory, main}: Pick<OpenSave, 'inventory' | 'main'>): Problem[] {
	return problems.map(problem => {
		const {file = '', message} = problem;
		const isInMainFolder = dirname(file) === main.path || dirname(file) === inventory.base;
		if (isInMainFolder || !isWithin(file, inventory.base) || !message.startsWith(basename(file))) {
			return problem;
		}

		return {...problem, message: `${relative(inventory.base, dirname(file))}/${message}`};
	});
}

/** As with a file of only optimizer or dataloader state. An unconvertible layout lists no weights. */
function holdsNoWeights({weights, otherTensors, unconvertible, problems}: OpenCheckpoint): boolean {
	return weights.length + otherTensors.length + problems.length === 0 && unconvertible === undefined;
}

function unfinishedFlag({trainer, files}: Inventory): Problem[] {
	const flags = files.filter(({name}) => name === trainer.unfinishedFlag);
	const statement = 'is still there. The trainer removes it once the save has finished.';
	return flags.map(({path}) => incomplete(path, statement).problem);
}

/** A save made without gathering is well-formed, and holds nothing. */
function missingWeights({format, path, weights, weightsFile, problems, unconvertible}: OpenCheckpoint): Problem[] {
	if (problems.length > 0 || unconvertible !== undefined) {
		return [];
	}

	const file = join(path, weightsFile ?? '');
	const cause = 'It was probably saved under ZeRO-3 or FSDP without being gathered.';
	const names = weights.filter(({shape}) => shape.length === 1 && shape[0] === 0).map(({name}) => name);
	// A sound model may have an empty buffer, or the empty bias of a layer with no outputs.
	if (names.some(name => name.endsWith('weight')) || (names.length > 0 && names.length === weights.length)) {
		const statement = `has ${plural(names.length, 'tensor')} of shape [0] (${listSome(names, 2)}). ${cause}`;
		return [corrupt(file, statement, names[0]).problem];
	}

	return format === 'hf' && weights.length === 0 ? [corrupt(file, `holds no tensors. ${cause}`).problem] : [];
}
