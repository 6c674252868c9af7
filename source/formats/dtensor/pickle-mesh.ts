// Edits the pickled mesh and spec of a DTensor for a new rank. Each release of torch pickles other attributes and loads
// only its own, so these functions change whichever attributes they find, and add none.
import {denseStrides, volume} from '../../core/box.js';
import {torchNames} from '../../core/dtypes.js';
import type {Tensor} from '../../core/checkpoint.js';
import {
	Global, Instance, Tuple, type Value, asList, attribute, copyInstance, dict, tuple, withAttributes,
} from '../codecs/pickle/values.js';
import {literalTensor, torchStrides} from '../codecs/torch/write.js';
import {ranksOf} from '../reading/builder.js';
import {meshOfRank} from './placement.js';

/** The process group of all ranks. */
const defaultGroup = '0';

/** `original` as `rank` sees it, where it consists of the `axes` of a world mesh of `shape`. */
export function moveMesh(original: Instance, {shape, axes}: {shape: number[]; axes: number[]}, rank: number): Instance {
	const pickAxes = <Item>(items: Item[]): Item[] => axes.map(axis => items[axis]!);
	const {coordinate} = meshOfRank(shape, rank);
	const strides = denseStrides(shape);
	const allRanks = ranksOf(volume(shape));
	const ranksAlongAxes = pickAxes(shape.map((length, axis) =>
		ranksOf(length).map(index => rank + ((index - coordinate[axis]!) * strides[axis]!))));
	const members = axes.length < shape.length ? ranksAlongAxes[0]! : allRanks;
	// A 1-D mesh keeps the group that it had.
	const groupNames = shape.length === 1 ? undefined : pickAxes(groupNamesAt(shape, coordinate));
	const oldGroupInfos = asList(attribute(original, '_dim_group_infos')) ?? [];
	const groupInfos = oldGroupInfos.slice(0, axes.length).map((info, axis) => {
		const [tag = null, , name = null] = asList(info) ?? [];
		const newName = groupNames?.[axis];
		return tuple(newName === undefined ? tag : `ptd:${newName}`, ranksAlongAxes[axis]!, newName ?? name);
	});

	const layout = attribute(original, '_layout');
	const grid = literalTensor(new Int32Array(members), pickAxes(shape));
	const sequenceLike = (name: string, items: Value[]): Value =>
		attribute(original, name) instanceof Tuple ? new Tuple(items) : items;
	return withAttributes(original, {
		_layout: layout instanceof Instance ? moveLayout(layout, pickAxes(shape), pickAxes(strides)) : null,
		_rank_map: literalTensor(new Int32Array(allRanks), [allRanks.length]),
		mesh: grid,
		_mesh: grid,
		_flatten_rank_map: sequenceLike('_flatten_rank_map', allRanks),
		_flatten_mesh_list: sequenceLike('_flatten_mesh_list', members),
		_flatten_mapping: new Map(),
		_rank: rank,
		_coordinate_on_dim: sequenceLike('_coordinate_on_dim', pickAxes(coordinate)),
		_dim_group_infos: groupInfos,
		_dim_group_names: groupNames ?? attribute(original, '_dim_group_names') ?? null,
		_hash: null,
	});
}

/**
The names of a rank's process groups in a 2-D mesh. Torch numbers groups as it makes them: the default one, then all
along the first axis, then all along the second. An axis that spans the whole world uses the default group.
*/
function groupNamesAt(shape: number[], coordinate: number[]): string[] {
	let groupsMade = 1;
	return [1, 0].map(otherAxis => {
		if (shape[otherAxis] === 1) {
			return defaultGroup;
		}

		const name = String(groupsMade + coordinate[otherAxis]!);
		groupsMade += shape[otherAxis]!;
		return name;
	});
}

function moveLayout(layout: Instance, shape: number[], strides: number[]): Instance {
	const axes = (asList(attribute(layout, 'axes')) ?? []).slice(0, shape.length).map((axis, index) => {
		// Torch writes an axis of length 1 as empty tuples.
		const entry = (number: number): Tuple => shape[index] === 1 ? tuple() : tuple(number);
		return withAttributes(axis as Instance, {shape: entry(shape[index]!), stride: entry(strides[index]!)});
	});
	return withAttributes(layout, {axes: new Tuple(axes), shape: new Tuple(shape), stride: new Tuple(strides)});
}

const withoutFirst = (sequence: Value | undefined): Tuple => new Tuple(asList(sequence)?.slice(1) ?? []);

/** The names and groups of a 1-D mesh, from those of a replicate × shard mesh. `moveMesh` does the rest. */
export function meshWithoutReplicateAxis(mesh: Instance): Instance {
	return withAttributes(mesh, {
		_mesh_dim_names: withoutFirst(attribute(mesh, '_mesh_dim_names')),
		mesh_dim_names: withoutFirst(attribute(mesh, 'mesh_dim_names')),
		_dim_group_names: [defaultGroup],
		_dim_group_infos: [tuple(`ptd:${defaultGroup}`, [], defaultGroup)],
	});
}

export function specWithoutReplicateAxis(spec: Instance): Instance {
	// Each entry is a named tuple of a tensor axis and the mesh axes that shard it, of which only one remains.
	const order = asList(attribute(spec, 'shard_order'))?.map(entry =>
		entry instanceof Instance ? copyInstance(entry, {arguments: [entry.arguments[0] ?? 0, tuple(0)]}) : entry);
	return withAttributes(spec, {
		placements: withoutFirst(attribute(spec, 'placements')),
		shard_order: order ? new Tuple(order) : null,
	});
}

/** An instance of a class in `torch.distributed`. A named tuple has `parameters`, and other objects have `state`. */
function newObject(module: string, name: string, state?: Record<string, Value>, parameters: Value[] = []): Instance {
	const instance = new Instance(new Global(`torch.distributed.${module}`, name), parameters, true);
	instance.state = state && dict(state);
	return instance;
}

/** For a source without DTensors to copy from: a 1-D mesh as torch 2.13 pickles it, for `moveMesh` to fill in. */
export function blankMesh(deviceType: string): Instance {
	const axis = newObject('_mesh_layout', '_FlatLayout', {shape: null, stride: null});
	return newObject('device_mesh', 'DeviceMesh', {
		_device_type: deviceType,
		_layout: newObject('_mesh_layout', '_MeshLayout', {axes: tuple(axis)}),
		_rank_map: null,
		_mesh_dim_names: tuple('fsdp'),
		_root_mesh: null,
		_flatten_rank_map: tuple(),
		_thread_id: null,
		_flatten_mapping: new Map(),
		_dim_group_names: [defaultGroup],
		_rank: 0,
		_coordinate_on_dim: tuple(),
		_hash: null,
	});
}

/** A DTensor that is sharded by rows over a 1-D mesh. */
export function newDTensor({dtype, shape}: Tensor, local: Value, mesh: Instance): Instance {
	const type = new Global('torch.distributed.tensor', 'DTensor');
	const torchDtype = new Global('torch', torchNames[dtype]);
	const strides = torchStrides(shape);
	const size = new Instance(new Global('torch', 'Size'), [new Tuple(shape)]);
	const spec = newObject('tensor._dtensor_spec', 'DTensorSpec', {
		mesh,
		placements: tuple(newObject('tensor.placement_types', 'Shard', {dim: 0})),
		tensor_meta: newObject('tensor._dtensor_spec', 'TensorMeta', undefined, [size, strides, torchDtype]),
		shard_order: tuple(newObject('tensor._dtensor_spec', 'ShardOrderEntry', undefined, [0, tuple(0)])),
		use_strided_shard_as_shard_order: false,
		_hash: null,
	});
	const layout = new Instance(new Global('torch.serialization', '_get_layout'), ['torch.strided']);
	const device = new Instance(new Global('torch', 'device'), ['cpu']);
	return new Instance(new Global('torch._tensor', '_rebuild_from_type_v2'), [
		new Global('torch._utils', '_rebuild_wrapper_subclass'),
		type,
		tuple(type, torchDtype, new Tuple(shape), strides, 0, layout, device, false),
		tuple(null, dict({_local_tensor: local, _spec: spec})),
	]);
}
