// Joins the fp32 master weights and the moments from every rank's `*_optim_states.pt`.
import {volume} from '../../core/box.js';
import {corrupt, incomplete} from '../../core/errors.js';
import {isCount} from '../../core/limits.js';
import type {Tensor} from '../../core/checkpoint.js';
import {getOrInsert} from '../../core/collections.js';
import {type Dict, type Value, asDict, asIntegers, asList, asNumber, dict, lookUp} from '../codecs/pickle/values.js';
import {type StorageView, isTensor, viewOf} from '../codecs/torch/views.js';
import {literalTensor} from '../codecs/torch/write.js';
import {grouped} from '../../core/text.js';
import type {NamedOptimizer, OptimizerState, SlotValue} from '../format.js';
import {tensorOfView} from '../reading/add-files.js';
import type {CheckpointBuilder, RankFile} from '../reading/builder.js';
import {cleanName} from '../reading/names.js';
import {TensorSet} from '../reading/tensor-set.js';
import {unsupportedOptimizer} from '../reshard-target.js';
import {
	type Parameter, type PartitionLayout, addPartition, fitsLayout, layOutPieces, layOutSlice,
} from './partitions.js';
import {stageOf} from './settings.js';

/** One rank's part of a flat group. */
type Partition = {file: RankFile; group: number; layout: PartitionLayout};

export class ZeroOptimizer {
	/** The first rank's `optimizer_state_dict`. */
	first: Value | undefined;
	/** For each parameter, its slots. `finish` fills this in. */
	readonly state: OptimizerState = new Map();
	/** The slots that are not laid out like the parameters, as each rank holds them. */
	readonly unjoinedTensors: Tensor[] = [];
	readonly flatGroups: Parameter[][];
	private unjoinedSlot: string | undefined;
	private readonly masters = new TensorSet();
	private readonly moments = new Map<string, TensorSet>();
	/** For each flat group, the slots that all of its parameters share, such as `step`. */
	private readonly sharedSlots: Array<Map<string, SlotValue>>;
	private readonly firstLengths: Array<number | undefined> = [];
	private readonly builder: CheckpointBuilder;
	private readonly worldSize: number;

	constructor(builder: CheckpointBuilder, flatGroups: Parameter[][], worldSize: number) {
		this.builder = builder;
		this.flatGroups = flatGroups;
		this.worldSize = worldSize;
		this.sharedSlots = flatGroups.map(() => new Map<string, SlotValue>());
	}

	/** The param groups, whose `params` are the numbers of flat groups. */
	get parameterGroups(): Dict[] {
		if (!this.isElastic) {
			const groups = asList(lookUp(baseOptimizer(this.first), 'param_groups')) ?? [];
			return groups.flatMap(group => asDict(group) ?? []);
		}

		const step = lookUp(this.first, 'base_optimizer_state_step');
		const settings: Record<string, Value> = step === undefined ? {} : {step};
		return this.flatGroups.map((_, index) => dict({...settings, params: [index]}));
	}

	/** With `elastic_checkpoint`, DeepSpeed saves each group's state in a list, and none of the groups' settings. */
	get isElastic(): boolean {
		return Array.isArray(baseOptimizer(this.first));
	}

	/** Files must come in the order of their ranks. */
	add(file: RankFile, root: Value): void {
		const optimizer = lookUp(root, 'optimizer_state_dict');
		const masters = fp32Partitions(optimizer);
		if (masters?.length !== this.flatGroups.length) {
			const mismatch = `has ${masters?.length} flat groups, but param_shapes lists ${this.flatGroups.length}.`;
			throw corrupt(file.path, masters ? mismatch : 'holds no fp32 master weights.');
		}

		this.first ??= optimizer;
		for (const [group, fp32] of masters.entries()) {
			const view = viewOf(fp32, file.path, `flat group ${group}`);
			if (!view) {
				throw corrupt(file.path, `has no plain tensor for flat group ${group}.`);
			}

			this.firstLengths[group] ??= view.shape[0];
			const partition = {file, group, layout: this.layOut(file, group, optimizer)};
			if (!fitsLayout(view, partition.layout)) {
				const found = `a partition of ${grouped(volume(view.shape))} elements`;
				const expected = grouped(partition.layout.lengths[0]!);
				throw corrupt(file.path, `has ${found}, where param_shapes call for ${expected}.`);
			}

			addToSet(this.masters, partition, view);
			for (const [slot, value] of slotsOfGroup(optimizer, group)) {
				this.addSlot(partition, typeof slot === 'string' ? slot : 'unnamed', value);
			}
		}
	}

	/** Returns the master weights. */
	finish(): Tensor[] {
		for (const [group, parameters] of this.flatGroups.entries()) {
			for (const {name} of parameters) {
				this.state.set(name, new Map(this.sharedSlots[group]));
			}
		}

		for (const [slot, tensors] of this.moments) {
			// A slot that some rank does not lay out like the parameters has gaps, which are not damage.
			for (const tensor of this.unjoinedSlot === undefined ? tensors.finish(this.builder) : []) {
				this.state.get(tensor.name)!.set(slot, {tensor, value: () => null});
			}
		}

		return this.masters.finish(this.builder);
	}

	/** The state as torch's own optimizers hold it, with a `step` tensor for each parameter. */
	reshardableState(): OptimizerState {
		if (this.unjoinedSlot !== undefined) {
			throw unsupportedOptimizer(`its slot ${this.unjoinedSlot} is not laid out like the parameters`);
		}

		const state: OptimizerState = new Map();
		for (const [group, parameters] of this.flatGroups.entries()) {
			// DeepSpeed's own Adams count steps in a plain number, and some keep it in the param group.
			const saved = this.sharedSlots[group]!.get('step')?.value() ?? this.settingsOf(group)?.get('step');
			const count = asNumber(saved);
			const step = {value: () => literalTensor(Float32Array.of(count!), [])};
			for (const {name} of parameters) {
				const slots = new Map(this.state.get(name));
				state.set(name, count === undefined ? slots : slots.set('step', step));
			}
		}

		return state;
	}

	named(): NamedOptimizer {
		const state = [...this.reshardableState()].filter(([, slots]) => slots.size > 0);
		if (this.isElastic || this.parameterGroups.length === 0) {
			const cause = this.isElastic ? ', which elastic_checkpoint leaves out' : '';
			throw unsupportedOptimizer(`it has no param_groups${cause}`);
		}

		const namesIn = (group: Dict): string[] => (asIntegers(group.get('params')) ?? [])
			.flatMap(index => this.flatGroups[index] ?? [])
			.map(({name}) => cleanName(name));
		return {
			state: new Map(state.map(([name, slots]) => [cleanName(name), slots])),
			groups: this.parameterGroups.map(group => new Map(group).set('params', namesIn(group))),
			notes: [],
		};
	}

	private settingsOf(group: number): Dict | undefined {
		return this.parameterGroups.find(settings => asIntegers(settings.get('params'))?.includes(group));
	}

	private layOut({rank, path}: RankFile, group: number, optimizer: Value | undefined): PartitionLayout {
		const parameters = this.flatGroups[group]!;
		if (stageOf(optimizer) === 3) {
			return layOutPieces(parameters, rank, this.worldSize);
		}

		const recorded = lookUp(optimizer, 'param_alignment_paddings') ?? null;
		const paddings = recorded === null ? parameters.map(() => 0) : asList(asList(recorded)?.[group]);
		if (paddings?.length !== parameters.length || !paddings.every(padding => isCount(padding))) {
			throw corrupt(path, `has param_alignment_paddings that do not match the parameters of group ${group}.`);
		}

		return layOutSlice({parameters, paddings, firstLength: this.firstLengths[group]}, rank, this.worldSize);
	}

	private addSlot(partition: Partition, slot: string, value: Value): void {
		const {file, group, layout} = partition;
		const view = viewOf(value, file.path, slot);
		if (!isTensor(value) || view?.shape.length === 0) {
			this.addSharedSlot(partition, slot, value);
		} else if (view && fitsLayout(view, layout) && this.isElementwise(group, slot, view)) {
			addToSet(getOrInsert(this.moments, slot, () => new TensorSet()), partition, view);
		} else {
			this.unjoinedSlot ??= slot;
			if (view) {
				this.unjoinedTensors.push(tensorOfView(this.builder, `${slot} of flat group ${group}`, view));
			}
		}
	}

	/** Whether a slot that is as long as the partition also has one value for each of its elements. */
	private isElementwise(group: number, slot: string, view: StorageView): boolean {
		// These are bitsandbytes' 8-bit moments, and their scales and code books.
		const isQuantised = view.dtype === 'U8' || /map|max\d/.test(slot);
		// Under stages 1 and 2, Muon's momentum covers whole parameters, even where the partition ends inside one.
		const isMuon = stageOf(this.first) !== 3 && this.settingsOf(group)?.get('use_muon') === true;
		return !isQuantised && !isMuon;
	}

	private addSharedSlot({file, group}: Partition, slot: string, value: Value): void {
		const view = viewOf(value, file.path, slot);
		const first = getOrInsert(this.sharedSlots[group]!, slot, () => ({
			tensor: view && tensorOfView(this.builder, slot, view),
			value: () => value,
		}));
		// A step that is a tensor is compared by its CRC, which needs no reading.
		const fingerprint = (step: Value): number | undefined =>
			asNumber(step) ?? viewOf(step, file.path, slot)?.storage.crc;
		if (slot === 'step' && fingerprint(first.value()) !== fingerprint(value)) {
			const cause = 'A later save began to overwrite this one, and did not finish.';
			throw incomplete(file.path, `is at another optimizer step than the lower ranks. ${cause}`);
		}
	}
}

function addToSet(tensors: TensorSet, {file, layout}: Partition, view: StorageView): void {
	addPartition(view, layout, parameter => tensors.piecesOf({...parameter, dtype: view.dtype}, file.path));
}

/** A rank's partition of each flat group. */
export function fp32Partitions(optimizer: Value | undefined): Value[] | undefined {
	return asList(lookUp(optimizer, 'fp32_flat_groups') ?? lookUp(optimizer, 'single_partition_of_fp32_groups'));
}

/** The state dict of the optimizer that ZeRO wraps. */
function baseOptimizer(optimizer: Value | undefined): Value | undefined {
	return lookUp(optimizer, 'optimizer_state_dict') ?? lookUp(optimizer, 'base_optimizer_state');
}

export function slotsOfGroup(optimizer: Value | undefined, group: number): Dict {
	const base = baseOptimizer(optimizer);
	return asDict(asList(base)?.[group] ?? lookUp(base, 'state', group)) ?? new Map<Value, Value>();
}
