// Writes the pickled side of a DTensor for a new place in a new mesh.
import {denseStrides, volume} from '../../checkpoint/box.js';
import {torchNames} from '../../checkpoint/dtypes.js';
import type {Tensor} from '../../checkpoint/model.js';
import {
	Global, Instance, Tuple, type Value, asList, attribute, dict, tuple, withAttributes,
} from '../../codecs/pickle/values.js';
import {literalTensor} from '../../codecs/torch/write.js';
import {ranksOf} from '../reading/builder.js';
import {meshOfRank} from './placement.js';

/** A mesh that is `axes` of a world of `shape`, in the form in which it was read: one release's form is of no use to another. */
export function movedMesh(original: Instance, {shape, axes}: {shape: number[]; axes: number[]}, rank: number): Instance {
	const own = <Item>(items: Item[]): Item[] => axes.map(axis => items[axis]!);
	const {coordinate} = meshOfRank(shape, rank);
	const ranks = ranksOf(volume(shape));
	const strides = denseStrides(shape);
	const groups = shape.map((length, axis) => ranksOf(length).map(index => rank + ((index - coordinate[axis]!) * strides[axis]!)));
	const members = axes.length < shape.length ? own(groups)[0]! : ranks;
	const like = (name: string, items: Value[]): Value => attribute(original, name) instanceof Tuple ? new Tuple(items) : items;
	const groupNames = shape.length === 1 ? undefined : own(groupNamesAt(shape, coordinate));
	const groupInfos = (asList(attribute(original, '_dim_group_infos')) ?? []).slice(0, axes.length).map((info, index) => {
		const [tag = null, , name = null] = asList(info) ?? [];
		return tuple(groupNames ? `ptd:${groupNames[index]}` : tag, own(groups)[index]!, groupNames?.[index] ?? name);
	});
	const layout = attribute(original, '_layout');
	const grid = literalTensor(new Int32Array(members), own(shape));
	return withAttributes(original, {
		_layout: layout instanceof Instance ? movedLayout(layout, own(shape), own(strides)) : null,
		_rank_map: literalTensor(new Int32Array(ranks), [ranks.length]),
		mesh: grid,
		_mesh: grid,
		_flatten_rank_map: like('_flatten_rank_map', ranks),
		_flatten_mesh_list: like('_flatten_mesh_list', members),
		_flatten_mapping: new Map(),
		_rank: rank,
		_coordinate_on_dim: like('_coordinate_on_dim', own(coordinate)),
		_dim_group_infos: groupInfos,
		_hash: null,
		...(groupNames ? {_dim_group_names: groupNames} : {}),
	});
}

// Process groups are numbered as they are made: the world, then each axis's groups in turn. An axis that spans the world makes none.
function groupNamesAt(shape: number[], coordinate: number[]): string[] {
	let made = 1;
	return [1, 0].map(across => {
		if (shape[across] === 1) {
			return '0';
		}

		const name = String(made + coordinate[across]!);
		made += shape[across]!;
		return name;
	});
}

function movedLayout(layout: Instance, shape: number[], strides: number[]): Instance {
	const axes = (asList(attribute(layout, 'axes')) ?? []).map((axis, index) =>
		withAttributes(axis as Instance, shape[index] === 1 ? {shape: tuple(), stride: tuple()} : {shape: tuple(shape[index]!), stride: tuple(strides[index]!)}));
	return withAttributes(layout, {axes: new Tuple(axes), shape: new Tuple(shape), stride: new Tuple(strides)});
}

function object(module: string, name: string, state?: Record<string, Value>, parameters: Value[] = []): Instance {
	const instance = new Instance(new Global(`torch.distributed.${module}`, name), parameters, true);
	instance.state = state && dict(state);
	return instance;
}

/** For a source that held no DTensor to learn from: a 1-D mesh as torch 2.13 pickles it, which `movedMesh` then fills in. */
export function blankMesh(deviceType: string): Instance {
	return object('device_mesh', 'DeviceMesh', {
		_device_type: deviceType,
		_layout: object('_mesh_layout', '_MeshLayout', {axes: tuple(object('_mesh_layout', '_FlatLayout', {shape: null, stride: null}))}),
		_rank_map: null,
		_mesh_dim_names: tuple('fsdp'),
		_root_mesh: null,
		_flatten_rank_map: tuple(),
		_thread_id: null,
		_flatten_mapping: new Map(),
		_dim_group_names: ['0'],
		_rank: 0,
		_coordinate_on_dim: tuple(),
		_hash: null,
	});
}

/** A DTensor that is cut by rows over a 1-D mesh. */
export function newDTensor({dtype, shape}: Tensor, local: Value, mesh: Instance): Instance {
	const type = new Global('torch.distributed.tensor', 'DTensor');
	const torchDtype = new Global('torch', torchNames[dtype]);
	const strides = new Tuple(denseStrides(shape.map(length => Math.max(1, length))));
	const spec = object('tensor._dtensor_spec', 'DTensorSpec', {
		mesh,
		placements: tuple(object('tensor.placement_types', 'Shard', {dim: 0})),
		tensor_meta: object('tensor._dtensor_spec', 'TensorMeta', undefined, [new Instance(new Global('torch', 'Size'), [new Tuple(shape)]), strides, torchDtype]),
		shard_order: tuple(object('tensor._dtensor_spec', 'ShardOrderEntry', undefined, [0, tuple(0)])),
		use_strided_shard_as_shard_order: false,
		_hash: null,
	});
	const layout = new Instance(new Global('torch.serialization', '_get_layout'), ['torch.strided']);
	return new Instance(new Global('torch._tensor', '_rebuild_from_type_v2'), [
		new Global('torch._utils', '_rebuild_wrapper_subclass'),
		type,
		tuple(type, torchDtype, new Tuple(shape), strides, 0, layout, new Instance(new Global('torch', 'device'), ['cpu']), false),
		tuple(null, dict({_local_tensor: local, _spec: spec})),
	]);
}
