// Reads a pickled DTensor. Classes are matched by name alone, since their modules change between releases of torch.
import {volume} from '../../core/box.js';
import {corrupt} from '../../core/errors.js';
import {isCount, requireShape} from '../../core/limits.js';
import {
	Global, Instance, type Value, asIntegers, asList, attribute, attributesWith, classOf,
} from '../codecs/pickle/values.js';
import {type StorageView, unwrapTensor, viewOf} from '../codecs/torch/views.js';
import type {Mesh, Sharding} from './placement.js';

export type DTensor = {
	/** The full shape. */
	shape: number[];
	local: StorageView;
	mesh: Mesh;
	/** In the order in which they apply. Undefined if a rank's part is not a box, as with a `Partial` placement. */
	shardings: Sharding[] | undefined;
	/** The pickled call that rebuilds it. */
	call: Instance;
};

/** Undefined if the value is not a DTensor around a dense tensor. `file` and `name` are for errors. */
export function readDTensor(value: Value, file: string, name: string): DTensor | undefined {
	const call = value instanceof Instance ? unwrapTensor(value) : undefined;
	const [, type, parameters, state] = classOf(call) === '_rebuild_from_type_v2' ? call!.arguments : [];
	if (!(type instanceof Global && type.name === 'DTensor')) {
		return undefined;
	}

	const spec = attributesWith(state, '_spec')?.get('_spec');
	const local = viewOf(attributesWith(state, '_local_tensor')?.get('_local_tensor'), file, name);
	const shape = requireShape(file, name, asList(asList(parameters)?.[2]));
	const mesh = readMesh(attribute(spec, 'mesh'), file);
	if (!mesh || asList(attribute(spec, 'placements'))?.length !== mesh.shape.length) {
		throw corrupt(file, `gives ${name} a malformed mesh or placements.`, name);
	}

	return local && {shape, local, mesh, shardings: readShardings(spec!, mesh, shape.length), call: call!};
}

// A file pickles its mesh once, and all of its tensors refer to that.
const meshes = new WeakMap<Instance, Mesh | undefined>();

export function readMesh(value: Value | undefined, file: string): Mesh | undefined {
	if (!(value instanceof Instance)) {
		return undefined;
	}

	if (!meshes.has(value)) {
		// A mesh may name itself as its root, and this entry ends that recursion.
		meshes.set(value, undefined);
		meshes.set(value, parseMesh(value, file));
	}

	return meshes.get(value);
}

// Each attribute is looked up under its name in recent releases, and then under its older one.
function parseMesh(mesh: Instance, file: string): Mesh | undefined {
	const root = readMesh(attribute(mesh, '_root_mesh') ?? attribute(mesh, '_parent_mesh'), file);
	const names = asList(attribute(mesh, '_mesh_dim_names') ?? attribute(mesh, 'mesh_dim_names'));
	const shape = layoutShape(attribute(mesh, '_layout'))
		?? viewOf(attribute(mesh, '_mesh') ?? attribute(mesh, 'mesh'), file, 'its mesh')?.shape;
	const coordinate = asIntegers(attribute(mesh, '_coordinate_on_dim'));
	if (!shape || coordinate?.length !== shape.length) {
		return undefined;
	}

	const isInside = coordinate.every((index, axis) => isCount(index) && index < shape[axis]!);
	return isInside ? {shape, coordinate, names, root} : undefined;
}

// Each axis of a layout has a shape of its own, which is empty for an axis of length 1.
function layoutShape(layout: Value | undefined): number[] | undefined {
	const axes = asList(attribute(layout, 'axes'))?.map(axis => attribute(axis, 'shape'))
		?? asList(attribute(layout, 'shape'));
	return axes?.map(axis => typeof axis === 'number' ? axis : volume(asIntegers(axis) ?? [0]));
}

function readShardings(spec: Value, mesh: Mesh, axisCount: number): Sharding[] | undefined {
	const plain: Sharding[] = [];
	const strided: Array<Sharding & {splitFactor: Value | undefined}> = [];
	for (const [meshAxis, placement] of asList(attribute(spec, 'placements'))!.entries()) {
		const kind = classOf(placement);
		if (kind === 'Replicate') {
			continue;
		}

		const dimension = attribute(placement, 'dim');
		const axis = typeof dimension === 'number' && dimension < 0 ? dimension + axisCount : dimension;
		if (!isCount(axis) || axis >= axisCount || (kind !== 'Shard' && kind !== '_StridedShard')) {
			return undefined;
		}

		if (kind === 'Shard') {
			plain.push({meshAxis, axis});
		} else {
			strided.unshift({meshAxis, axis, splitFactor: attribute(placement, 'split_factor')});
		}
	}

	const order = strided.length > 0 ? [] : shardOrder(spec);
	const shardings = plain.toSorted((a, b) => order.indexOf(a.meshAxis) - order.indexOf(b.meshAxis));
	// FSDP over tensor parallelism uses a strided shard to divide what the later mesh axes have already divided.
	for (const {meshAxis, axis, splitFactor} of strided) {
		const earlier = shardings.filter(each => each.axis === axis && each.meshAxis > meshAxis);
		if (splitFactor !== volume(earlier.map(each => mesh.shape[each.meshAxis]!))) {
			return undefined;
		}

		shardings.push({meshAxis, axis});
	}

	return shardings;
}

/** The mesh axes in the order in which they shard. Each entry is a named tuple of a tensor axis and its mesh axes. */
function shardOrder(spec: Value): number[] {
	const entries = asList(attribute(spec, 'shard_order')) ?? [];
	return entries.flatMap(entry => entry instanceof Instance ? asIntegers(entry.arguments[1]) ?? [] : []);
}
