import {type Box, denseStrides, share, wholeBox} from '../../core/box.js';

/** A device mesh, and one rank's coordinate in it. */
export type Mesh = {
	shape: number[];
	coordinate: number[];
	names?: unknown[];
	/** For a sub-mesh, the mesh that it was sliced from. */
	root?: Mesh;
};

/** A `Shard` placement: the ranks along `meshAxis` divide the tensor's `axis` among them. */
export type Sharding = {meshAxis: number; axis: number};

/** The part of a tensor that a rank holds. A DTensor does not store this, since it follows from the mesh. */
export function localBox(mesh: Mesh, shape: number[], shardings: Sharding[]): Box {
	let box = wholeBox(shape);
	for (const {meshAxis, axis} of shardings) {
		box = share(box, axis, mesh.coordinate[meshAxis]!, mesh.shape[meshAxis]!);
	}

	return box;
}

/** Whether a lower rank holds the same part, along a mesh axis on which the tensor is replicated. */
export function holdsReplica(mesh: Mesh, shardings: Sharding[]): boolean {
	return mesh.coordinate.some((index, meshAxis) => index > 0 && !shardings.some(each => each.meshAxis === meshAxis));
}

export function meshOfRank(shape: number[], rank: number): Mesh {
	return {shape, coordinate: denseStrides(shape).map((stride, axis) => Math.floor(rank / stride) % shape[axis]!)};
}
