import {corrupt} from '../../checkpoint/errors.js';
import type {Tensor} from '../../checkpoint/model.js';
import type {PieceList} from '../../checkpoint/pieces.js';
import {
	type Dict, Instance, type Value, asDict, asList, asNumber, lookUp,
} from '../../codecs/pickle/values.js';
import {type View, isTensor, viewOf} from '../../codecs/torch/views.js';
import type {SlotValue} from '../format.js';
import type {CheckpointBuilder, RankFile} from '../reading/builder.js';
import {tensorOfView} from '../reading/add-files.js';
import {TensorSet} from '../reading/tensor-set.js';
import {type Parameter, addPiecesOfParameters, addSliceOfGroup} from './partitions.js';

/** The fp32 masters and the moments, joined from every rank's optimizer file in order of rank. */
export class ZeroState {
	stage: number | undefined;
	version: Value | undefined;
	/** The optimizer's param groups, whose `params` number the flat groups. */
	settings: Dict[] = [];
	obstacle: string | undefined;
	readonly groups: Parameter[][];
	private readonly masters = new TensorSet();
	private readonly moments = new Map<string, TensorSet>();
	/** For each flat group, the values that its parameters share, such as `step`. */
	private readonly shared: Array<Map<string, SlotValue>>;
	private readonly ends = new Map<string, number>();
	private readonly builder: CheckpointBuilder;
	private readonly worldSize: number;

	constructor(builder: CheckpointBuilder, groups: Parameter[][], worldSize: number) {
		this.builder = builder;
		this.groups = groups;
		this.worldSize = worldSize;
		this.shared = groups.map(() => new Map<string, SlotValue>());
	}

	add(file: RankFile, root: Value): void {
		const zero = lookUp(root, 'optimizer_state_dict');
		const cutByParameter = asList(lookUp(zero, 'fp32_flat_groups'));
		const masters = cutByParameter ?? asList(lookUp(zero, 'single_partition_of_fp32_groups'));
		if (masters?.length !== this.groups.length) {
			throw corrupt(file.path, masters ? `has ${masters.length} flat groups, but param_shapes lists ${this.groups.length}.` : 'holds no fp32 master weights.');
		}

		const base = lookUp(zero, cutByParameter ? 'optimizer_state_dict' : 'base_optimizer_state');
		const stage = lookUp(zero, 'zero_stage');
		if (this.stage === undefined) {
			this.stage = cutByParameter ? 3 : asNumber(stage instanceof Instance ? stage.arguments[0] : stage) ?? 1;
			this.version = lookUp(root, 'ds_version');
			this.settings = (asList(lookUp(base, 'param_groups')) ?? []).flatMap(group => asDict(group) ?? []);
		}

		for (const [group, fp32] of masters.entries()) {
			this.addPartition(file, {group, slot: ''}, viewOf(fp32, file.path, `flat group ${group}`));
			for (const [slot, value] of asDict(asList(base)?.[group] ?? lookUp(base, 'state', group)) ?? []) {
				this.addSlot(file, {group, slot: typeof slot === 'string' ? slot : 'unnamed'}, value, viewOf(fp32, file.path, 'a flat group')!);
			}
		}
	}

	/** The masters, and for each of them its slots. */
	finish(): {weights: Tensor[]; state: Map<string, Map<string, SlotValue>>} {
		const state = new Map(this.groups.flatMap((parameters, group) => parameters.map(({name}) => [name, new Map(this.shared[group])] as const)));
		for (const [slot, tensors] of this.moments) {
			for (const tensor of tensors.finish(this.builder)) {
				state.get(tensor.name)!.set(slot, {tensor, value: () => null});
			}
		}

		return {weights: this.masters.finish(this.builder), state};
	}

	private addSlot(file: RankFile, {group, slot}: {group: number; slot: string}, value: Value, fp32: View): void {
		const view = viewOf(value, file.path, slot);
		if (!isTensor(value) || view?.shape.length === 0) {
			if (!this.shared[group]!.has(slot)) {
				this.shared[group]!.set(slot, {tensor: view && tensorOfView(this.builder, slot, view), value: () => value});
			}
		} else if (view?.shape.length === 1 && view.dtype !== 'U8' && view.shape[0]! >= fp32.shape[0]! && !/map|max\d/.test(slot)) {
			this.addPartition(file, {group, slot}, view);
		} else {
			this.obstacle ??= `its slot ${slot} is not laid out like the parameters`;
		}
	}

	private addPartition({rank, path: file}: RankFile, {group, slot}: {group: number; slot: string}, view: View | undefined): void {
		if (!view) {
			throw corrupt(file, `has no plain tensor for flat group ${group}.`);
		}

		const tensors = slot === '' ? this.masters : this.moments.get(slot) ?? this.moments.set(slot, new TensorSet()).get(slot)!;
		const listOf = (parameter: Parameter): PieceList => tensors.piecesOf({...parameter, dtype: view.dtype}, file);
		const partition = {
			view, rank, worldSize: this.worldSize, file,
		};
		const key = `${group} ${slot}`;
		if (this.stage === 3) {
			addPiecesOfParameters(partition, this.groups[group]!, listOf);
		} else if (this.builder.isSound) {
			this.ends.set(key, addSliceOfGroup(partition, this.groups[group]!, this.ends.get(key) ?? 0, listOf));
		} else {
			// With a rank missing, no later share has a known place. The tensors can still be listed.
			for (const parameter of this.groups[group]!) {
				listOf(parameter);
			}
		}
	}
}
