// What a pickled DTensor says about itself. Classes are matched by name, since their modules move between releases.
import {volume} from '../../checkpoint/box.js';
import {corrupt} from '../../checkpoint/errors.js';
import {isCount, requireShape} from '../../checkpoint/limits.js';
import {
	Global, Instance, type Value, asIntegers, asList, attribute, attributesWith, classOf,
} from '../../codecs/pickle/values.js';
import {type View, unwrap, viewOf} from '../../codecs/torch/views.js';
import type {Cut, Mesh} from './placement.js';

export type DTensor = {
	shape: number[];
	local: View;
	mesh: Mesh;
	/** The mesh axes that cut it, in the order in which they do. Undefined for placements that are not boxes. */
	cuts: Cut[] | undefined;
	/** The call that rebuilds it. */
	call: Instance;
};

export function readDTensor(value: Value, file: string, name: string): DTensor | undefined {
	const call = value instanceof Instance ? unwrap(value) : undefined;
	const [, type, parameters, state] = classOf(call) === '_rebuild_from_type_v2' ? call!.arguments : [];
	if (!(type instanceof Global && type.name === 'DTensor')) {
		return undefined;
	}

	const spec = attributesWith(state, '_spec')?.get('_spec');
	const local = viewOf(attributesWith(state, '_local_tensor')?.get('_local_tensor'), file, name);
	const shape = requireShape(file, name, asList(asList(parameters)?.[2]));
	const mesh = readMesh(attribute(spec, 'mesh'), file);
	const placements = asList(attribute(spec, 'placements'));
	if (!mesh || placements?.length !== mesh.shape.length) {
		throw corrupt(file, `gives ${name} a malformed mesh or placements.`, name);
	}

	return local && {
		shape, local, mesh, cuts: readCuts(placements, asList(attribute(spec, 'shard_order')) ?? [], mesh, shape.length), call: call!,
	};
}

const meshes = new WeakMap<Instance, Mesh | undefined>();

export function readMesh(value: Value | undefined, file: string): Mesh | undefined {
	if (!(value instanceof Instance)) {
		return undefined;
	}

	if (!meshes.has(value)) {
		// It may name itself as its root.
		meshes.set(value, undefined);
		const root = readMesh(attribute(value, '_root_mesh') ?? attribute(value, '_parent_mesh'), file);
		const shape = layoutShape(attribute(value, '_layout')) ?? viewOf(attribute(value, 'mesh') ?? attribute(value, '_mesh'), file, 'its mesh')?.shape;
		const coordinate = asIntegers(attribute(value, '_coordinate_on_dim'));
		const isInside = shape && coordinate?.length === shape.length && coordinate.every((index, axis) => isCount(index) && index < shape[axis]!);
		const names = asList(attribute(value, '_mesh_dim_names') ?? attribute(value, 'mesh_dim_names'));
		meshes.set(value, isInside
			? {
				shape, coordinate, names, root,
			}
			: undefined);
	}

	return meshes.get(value);
}

// An axis has a shape of its own, which is empty for a length of 1.
function layoutShape(layout: Value | undefined): number[] | undefined {
	const axes = asList(attribute(layout, 'axes'))?.map(axis => attribute(axis, 'shape')) ?? asList(attribute(layout, 'shape'));
	return axes?.map(axis => typeof axis === 'number' ? axis : volume(asIntegers(axis) ?? [0]));
}

function readCuts(placements: Value[], orders: Value[], mesh: Mesh, axes: number): Cut[] | undefined {
	const plain: Cut[] = [];
	const strided: Array<Cut & {factor: Value | undefined}> = [];
	for (const [meshAxis, placement] of placements.entries()) {
		const kind = classOf(placement);
		const dimension = attribute(placement, 'dim');
		const axis = typeof dimension === 'number' && dimension < 0 ? dimension + axes : dimension;
		if (kind === 'Replicate') {
			continue;
		}

		if (!isCount(axis) || axis >= axes || (kind !== 'Shard' && kind !== '_StridedShard')) {
			return undefined;
		}

		if (kind === 'Shard') {
			plain.push({meshAxis, axis});
		} else {
			strided.unshift({meshAxis, axis, factor: attribute(placement, 'split_factor')});
		}
	}

	const order = strided.length > 0 ? [] : orders.flatMap(entry => entry instanceof Instance ? asIntegers(entry.arguments[1]) ?? [] : []);
	const cuts = plain.toSorted((a, b) => order.indexOf(a.meshAxis) - order.indexOf(b.meshAxis));
	// A strided shard is a box only when it cuts what the later mesh axes have already cut.
	for (const {meshAxis, axis, factor} of strided) {
		if (factor !== volume(cuts.filter(cut => cut.axis === axis && cut.meshAxis > meshAxis).map(cut => mesh.shape[cut.meshAxis]!))) {
			return undefined;
		}

		cuts.push({meshAxis, axis});
	}

	return cuts;
}
