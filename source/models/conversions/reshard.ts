import {type AllowOptions, refuseUnlessAllowed} from '../../core/allow.js';
import {firstOfEach} from '../../core/collections.js';
import {UserError} from '../../core/errors.js';
import {limits} from '../../core/limits.js';
import {mention} from '../../core/mentions.js';
import {grouped, listSome} from '../../core/text.js';
import {textOutput, writingPlan} from '../../engine/plan.js';
import {stateFolderIn} from '../../formats/energon/files.js';
import type {
	Component, ComponentOutcome, LoadFault, OpenCheckpoint, ReshardTarget, ReshardedFiles,
} from '../../formats/format.js';
import {isModelFile, listSideFiles} from '../../saves/side-files.js';
import {manifestName} from '../../formats/sharded/manifest.js';
import {layOutSharded} from '../../formats/sharded/write.js';
import {carriedRecord, takeInventory} from '../../saves/inventory.js';
import {locateCheckpoint, openCheckpoint, requireConvertible, requireSound} from '../../saves/open.js';
import {isDirectory, namesIn} from '../../storage/files.js';
import {basename, dirname, join} from '../../storage/location.js';
import {configAndTokenizerOf} from '../model-files.js';
import {checkpointWarnings} from '../weight-warnings.js';
import type {Conversion} from './conversion.js';
import {inDirectory, reshardSideFiles} from './reshard-side-files.js';

export type ReshardOptions = ReshardTarget & AllowOptions & {
	key?: string;
	manifest?: string;
	toSharded: boolean;
	verify: boolean;
};

/** The files of a reshard, and the checkpoints that they come from. `directory` is the one that they stand for. */
export type ReshardLayout = {directory: string; inputs: OpenCheckpoint[]; parts: ReshardedFiles[]};

/** What became of each part of the training state. These are keys of the command's JSON. */
export type Receipt = {
	components: ReshardedFiles['components'];
	notes: string[];
	/** Whether training goes on from the same values. */
	lossless: boolean;
	/** What the trainer gets wrong as it loads the result. Each of these has been allowed. */
	losses: Array<{code: string; message: string}>;
	world_size: number | null;
	/** The bytes of weights that each new rank holds. */
	shares?: number[];
	/** The new device mesh, for DTensor files. */
	mesh?: number[];
	/** The dataloader workers of each new rank, for Energon. */
	num_workers?: number;
};

export function layOutReshard(source: string, options: ReshardOptions): ReshardLayout {
	const {key, manifest, toSharded, dropOptimizer, worldSize} = options;
	requireValidWorldSize(worldSize);
	const open = (path: string): OpenCheckpoint => openCheckpoint(path, {key, manifest, optimizer: !dropOptimizer});
	const step = toSharded || key !== undefined ? undefined : locateVerlStep(source);
	if (!step) {
		const checkpoint = open(source);
		const parts = [...layOut(checkpoint, options), ...unreadOptimizer(source, checkpoint, options)];
		return {directory: checkpoint.path, inputs: [checkpoint], parts: withCarriedRecord(checkpoint.path, parts)};
	}

	const {directory, roles} = step;
	const inputs = roles.map(role => open(join(directory, role)));
	const stepFiles = listSideFiles(directory, {isDeep: true, isData: name => roles.includes(name)});
	const parts = [
		...inputs.flatMap((input, index) => layOut(input, options).map(part => inDirectory(roles[index]!, part))),
		...reshardSideFiles(stepFiles, {oldSize: inputs[0]!.worldSize, newSize: worldSize}),
	];
	return {directory, inputs, parts: withCarriedRecord(directory, parts)};
}

/** Verl resumes from a whole step: every role, such as the actor and the critic, and the files beside them. */
function locateVerlStep(source: string): {directory: string; roles: string[]} | undefined {
	const {format, path = '', otherRoles} = locateCheckpoint(source) ?? {};
	const isWholeStep = format === 'dtensor' && otherRoles !== undefined && basename(path) === 'actor';
	return isWholeStep ? {directory: dirname(path), roles: [basename(path), ...otherRoles]} : undefined;
}

/** Records the copied files whose purpose is unknown. A later overwrite may delete only files that are recorded. */
export function withCarriedRecord(source: string, parts: ReshardedFiles[]): ReshardedFiles[] {
	const written = new Set(parts.flatMap(part => part.outputs.map(({name}) => name)));
	const record = carriedRecord(takeInventory(source)?.files.filter(({name}) => written.has(name)) ?? []);
	return record ? [...parts, filesWith({outputs: [textOutput(record.name, record.text)]})] : parts;
}

/** Energon's state for another world size, as files to add to a directory. */
export function prepareRedistribution(
	state: OpenCheckpoint,
	request: {worldSize: number; verify: boolean},
): Conversion<Receipt> {
	requireValidWorldSize(request.worldSize);
	requireSound(state);
	const options = {...request, dropOptimizer: false, toSharded: false};
	return {...conversionOf({inputs: [state], parts: [state.reshard!(options)]}, options), shape: 'files'};
}

export function requireValidWorldSize(worldSize: number | undefined): void {
	if (worldSize !== undefined && !(Number.isInteger(worldSize) && worldSize >= 1 && worldSize <= limits.worldSize)) {
		const message = `A world size is a whole number from 1 to ${grouped(limits.worldSize)}, not ${worldSize}.`;
		throw new UserError('invalid-world-size', message, {world_size: worldSize});
	}
}

function layOut(checkpoint: OpenCheckpoint, options: ReshardOptions): ReshardedFiles[] {
	const {format, path, sideFiles} = checkpoint;
	if (format === 'energon' && !options.toSharded) {
		requireSound(checkpoint);
	} else {
		requireConvertible(checkpoint);
	}

	if (options.replicas !== undefined && (format !== 'dtensor' || options.toSharded)) {
		const message = `${mention('replicas')} applies only to per-rank DTensor files on a replicate × shard mesh.`;
		throw new UserError('option-not-applicable', message, {option: '--replicas'});
	}

	if (options.toSharded && format !== 'sharded') {
		return convertToSharded(checkpoint, options);
	}

	if (!checkpoint.reshard) {
		const reason = format === 'dcp' || checkpoint.details.universal === true
			? 'needs no resharding: it is re-cut as it is loaded, at any world size'
			: 'is not cut into ranks';
		const message = `This ${format} checkpoint ${reason}. To get one file for each rank, `
			+ `add ${mention('to', 'sharded')}.`;
		throw new UserError('nothing-to-reshard', message, {format});
	}

	const sizes = {oldSize: checkpoint.worldSize, newSize: options.worldSize};
	// Megatron keeps Energon's state in a folder of the step.
	const folder = format === 'energon' && isDirectory(path) ? stateFolderIn(namesIn(path), path) : undefined;
	const own = checkpoint.reshard(options);
	return [folder === undefined ? own : inDirectory(folder, own), ...reshardSideFiles(sideFiles, sizes)];
}

function convertToSharded(checkpoint: OpenCheckpoint, options: ReshardOptions): ReshardedFiles[] {
	const {sideFiles, embedded = []} = checkpoint;
	const lost = embedded.join(' and ');
	const note = `The sharded format has no place for the ${lost} state that was saved among the data.`;
	const dropped = filesWith({
		components: Object.fromEntries(embedded.map(component => [component, 'dropped'])),
		notes: embedded.length > 0 ? [note] : [],
	});
	const otherFiles = sideFiles
		.filter(file => !isModelFile(file) && !file.name.startsWith('huggingface/') && file.name !== manifestName);
	const sizes = {oldSize: checkpoint.worldSize, newSize: options.worldSize};
	return [
		layOutSharded(checkpoint, options),
		dropped,
		...reshardSideFiles([...configAndTokenizerOf(checkpoint), ...otherFiles], sizes),
	];
}

/** Some trainers save the optimizer apart from the model, where its reader does not look. The receipt must say so. */
function unreadOptimizer(source: string, checkpoint: OpenCheckpoint, options: ReshardOptions): ReshardedFiles[] {
	if (checkpoint.hasOptimizer || !options.toSharded) {
		return [];
	}

	const names = takeInventory(source)?.files.filter(({role}) => role === 'optimizer').map(({name}) => name) ?? [];
	const warning = `The optimizer in ${listSome(names, 2)} is saved apart from the weights, and is not converted.`;
	return names.length === 0 ? [] : [filesWith({components: {optimizer: 'dropped'}, warnings: [warning]})];
}

export function filesWith(contents: Partial<ReshardedFiles>): ReshardedFiles {
	return {outputs: [], components: {}, notes: [], warnings: [], ...contents};
}

const outcomesFromBest: ComponentOutcome[] = ['exact', 'copied', 'at-risk', 'reset', 'dropped'];
const componentOrder: Component[] = ['weights', 'optimizer', 'scheduler', 'rng', 'dataloader'];

function receiptOf(parts: ReshardedFiles[], worldSize: number | undefined): Receipt {
	const components: Receipt['components'] = {};
	const faults = faultsOf(parts);
	for (const component of componentOrder) {
		// Where a component's files have different outcomes, the receipt shows the worst.
		const worst = outcomesFromBest.findLast(outcome =>
			[...parts, ...faults].some(part => part.components[component] === outcome));
		if (worst) {
			components[component] = worst;
		}
	}

	const notes = parts.flatMap(part => part.notes);
	if (components.optimizer === 'dropped') {
		notes.unshift('The optimizer is left out, so its moments start fresh and the result is not lossless.');
	}

	return {
		components,
		notes: [...new Set(notes)],
		lossless: Object.values(components).every(outcome => outcome === 'exact'),
		losses: faults.map(({code, message}) => ({code, message})),
		world_size: worldSize ?? null,
		shares: parts[0]!.shares,
	};
}

const faultsOf = (parts: ReshardedFiles[]): LoadFault[] =>
	firstOfEach(parts.flatMap(part => part.loadFaults ?? []), ({message}) => message);

/** One refusal tells of every fault that has not been allowed, so that users need not meet them one by one. */
function refuseLoadFaults(parts: ReshardedFiles[], {allow = []}: AllowOptions): string[] {
	const faults = faultsOf(parts);
	const [first, ...others] = faults.filter(({code}) => !allow.includes(code));
	if (first) {
		const more = others.map(({code, message}) => `\n${message} That takes ${mention('allow', code)} too.`);
		const codes = [...new Set([first, ...others].map(({code}) => code))];
		refuseUnlessAllowed(new UserError(first.code, first.message + more.join(''), {codes}), {allow});
	}

	return faults.map(({message}) => message);
}

export function conversionOf(
	{inputs, parts}: Pick<ReshardLayout, 'inputs' | 'parts'>,
	{worldSize, dropOptimizer, verify, allow}: ReshardOptions,
): Conversion<Receipt> {
	// The source may be deleted after a full reshard, so even the replicas that are not read are checked.
	const checkedWhole = verify && !dropOptimizer ? inputs.map(input => input.fileTable) : [];
	const warnings = [
		...inputs.flatMap(input => [...input.warnings, ...checkpointWarnings(input)]),
		...parts.flatMap(part => part.warnings),
		...refuseLoadFaults(parts, {allow}),
	];
	// Where parts give the same detail, such as the mesh, the first one's is kept.
	const details = Object.fromEntries(parts.toReversed().flatMap(part => Object.entries(part.details ?? {})));
	return {
		plan: writingPlan(parts.flatMap(part => part.outputs), verify, checkedWhole),
		shape: 'directory',
		inputs,
		tensors: inputs.reduce((sum, input) => sum + input.weights.length, 0),
		warnings: [...new Set(warnings)],
		details: {...details, ...receiptOf(parts, worldSize)},
	};
}
