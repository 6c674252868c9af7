import {basename, dirname, join} from '../../storage/location.js';
import type {TrackerRule, Trainer} from '../trainer.js';
import {digitsOf, hyperparametersIn} from '../records.js';
import {asNumber, attribute, lookUp} from '../../formats/codecs/pickle/values.js';
import {megatronFolder} from '../../formats/energon/files.js';
import {
	type ResumeFacts, type SaveToResume, divideBatch, dropAfterNextSave, greatestCommonDivisor,
} from '../resume-facts.js';
import {readSavedState} from '../saved-state.js';

export const iterationTracker: TrackerRule = {
	file: 'latest_checkpointed_iteration.txt',
	saveNames: text => [`global_step_${text}`, `iter_${text.padStart(7, '0')}`, text],
};

const iterationName = (step: number): string => `iter_${String(step).padStart(7, '0')}`;

const changingArgument = /^(?:consumed_|skipped_|curr_|num_floating_point|(?:iteration|save|load)$)/;

export const megatron: Trainer = {
	name: 'megatron',
	label: 'Megatron',
	saveName: /^iter_(?<step>\d{7,})$/,
	signature: /^(?:release\/|iter_\d+\/)?(?:common\.pt|run_config\.yaml)$/,
	files: [
		[/^(?:common\.pt|metadata\.json)$/, 'trainer-state'],
		[/^(?:(?:modelopt_)?run_config\.yaml|(?:latest_)?train_state\.pt)$/, 'trainer-state'],
	],
	opaqueFolders: [[/^tokenizer$/, 'tokenizer']],
	// With `--dataloader-save`, that folder holds the dataloader's state. In the old format it holds the weights.
	isModelFolder: ({name, inFolder}) =>
		megatronFolder.test(name) && inFolder.every(file => /^train_dataloader_dprank\d+\.pt$/.test(file)),
	lastFile: {name: 'metadata.json', when: /\.distcp$/},
	trackers: [iterationTracker],
	readRecord(save) {
		const settings = lookUp(readSavedState(join(save, 'common.pt'))?.root, 'args');
		// The arguments also count what training has consumed so far.
		const members = Object.entries(hyperparametersIn(settings)).filter(([name]) => !changingArgument.test(name));
		const plannedSteps = asNumber(attribute(settings, 'train_iters'));
		return {metrics: {}, keeps: [], plannedSteps, hyperparameters: Object.fromEntries(members)};
	},
	nameFor: iterationName,
	whyUnloadableAt: (path, {step}) => step === undefined || basename(path) === iterationName(step)
		? undefined
		: `Megatron finds a save by its name, which must be ${iterationName(step)}.`,
	holdsOwnState: ({objects}, names) => objects?.has('common_state/shard_0_1') === true
		|| names.some(name => name === 'common.pt' || megatronFolder.test(dirname(name))),
	resume,
};

function resume(save: SaveToResume): ResumeFacts {
	const {path, names, checkpoint, energon, newSize} = save;
	const objects = [...checkpoint.objects?.keys() ?? []];
	const hasWeights = checkpoint.format !== 'energon';
	const flags = hasWeights ? ['--load', dirname(path), '--ckpt-step', digitsOf(path)] : [];
	if (energon?.workers !== undefined) {
		flags.push('--dataloader-save', dirname(energon.directory), '--num-workers', String(energon.workers));
	}

	if (!hasWeights) {
		return {flags};
	}

	const isFlat = objects.some(key => key.includes('optimizer.distributed.dp_group_idx_'));
	const layout = newLayout(save, isFlat);
	const components: ResumeFacts['components'] = {scheduler: 'exact'};
	// Each rank's RNG state is saved under its place in the old job, and Megatron ignores it in a job of another size.
	if (objects.some(key => key.startsWith('rng_state/'))) {
		components.rng = newSize === undefined ? 'exact' : 'reset';
	}

	// Its own datasets go on from the count of consumed samples.
	if (!energon && !names.some(name => name.includes('dataloader'))) {
		components.dataloader = 'exact';
	}

	const fixedNote = 'The optimizer is in Megatron\'s default format, dp_reshardable, so only the data-parallel size '
		+ 'may change. The tensor-, pipeline- and expert-parallel sizes must stay.';
	return {
		flags: [...flags, ...layout.flags ?? []],
		first: layout.first,
		components,
		notes: [...isFlat ? [fixedNote] : [], ...layout.notes ?? [], dropAfterNextSave('--ckpt-step')],
	};
}

const parallelFlags = {
	tensor: 'tensor-model-parallel-size',
	pipeline: 'pipeline-model-parallel-size',
	context: 'context-parallel-size',
	expert: 'expert-model-parallel-size',
	expertTensor: 'expert-tensor-parallel-size',
};

type ParallelSizes = Record<keyof typeof parallelFlags, number>;

function countIn(settings: Record<string, unknown>, flag: string): number | undefined {
	const value = settings[flag.replaceAll('-', '_')];
	return typeof value === 'number' && Number.isSafeInteger(value) && value > 0 ? value : undefined;
}

/** The largest divisors of the saved sizes that fit the new job. They are the saved sizes if those fit. */
function fitSizes(saved: ParallelSizes, ranks: number): ParallelSizes {
	const tensor = greatestCommonDivisor(saved.tensor, ranks);
	const pipeline = greatestCommonDivisor(saved.pipeline, ranks / tensor);
	const context = greatestCommonDivisor(saved.context, ranks / tensor / pipeline);
	const expertTensor = greatestCommonDivisor(saved.expertTensor, ranks / pipeline);
	const expert = greatestCommonDivisor(saved.expert, ranks / pipeline / expertTensor);
	return {tensor, pipeline, context, expert, expertTensor};
}

/** The parallel sizes and the batch with which a job of another size computes the same. */
function newLayout({megatronSettings: settings, newSize, energon}: SaveToResume, isFlat: boolean): ResumeFacts {
	if (newSize === undefined || settings === undefined) {
		return {};
	}

	const sizeOf = (kind: keyof ParallelSizes, otherwise = 1): number =>
		countIn(settings, parallelFlags[kind]) ?? otherwise;
	const [tensor, pipeline] = [sizeOf('tensor'), sizeOf('pipeline')];
	const [context, expert] = [sizeOf('context'), sizeOf('expert')];
	const saved = {tensor, pipeline, context, expert, expertTensor: sizeOf('expertTensor', tensor)};
	const sizes = fitSizes(saved, newSize);
	const changed = (Object.keys(saved) as Array<keyof ParallelSizes>).filter(kind => sizes[kind] !== saved[kind]);
	if (changed.length > 0 && (isFlat || energon)) {
		const [dense, sparse] = [tensor * pipeline * context, saved.expertTensor * expert * pipeline];
		const multiple = dense * sparse / greatestCommonDivisor(dense, sparse);
		const way = isFlat
			? ' To change those, save once more with --dist-ckpt-optim-fully-reshardable.'
			: '';
		const advice = `Choose a multiple of ${multiple} ranks. The job has TP ${tensor}, PP ${pipeline}, `
			+ `CP ${context} and EP ${expert}, and only its data-parallel size may change.${way}`;
		return {first: [advice]};
	}

	const flags = changed.flatMap(kind => [`--${parallelFlags[kind]}`, String(sizes[kind])]);
	const notes = changed.length > 0 ? ['The model is cut into fewer parts, so each rank needs more memory.'] : [];
	const [global, micro] = [countIn(settings, 'global-batch-size'), countIn(settings, 'micro-batch-size')];
	if (global === undefined || micro === undefined) {
		return {flags, notes: [...notes, 'Keep the global batch size.']};
	}

	const dataParallel = newSize / (sizes.tensor * sizes.pipeline * sizes.context);
	const batch = divideBatch({global, micro}, dataParallel);
	// Energon has saved batches of the old size, and cannot be told another.
	if (!batch || (energon && batch.micro !== micro)) {
		const advice = `The global batch of ${global} does not divide among ${dataParallel} data-parallel ranks. `
			+ 'Choose another world size, or another --global-batch-size with --use-checkpoint-opt-param-scheduler.';
		return {flags, notes, first: [advice]};
	}

	flags.push('--global-batch-size', String(global), '--micro-batch-size', String(batch.micro));
	return {flags, notes};
}
