import {
	type Box, denseStrides, share, wholeBox,
} from '../../checkpoint/box.js';

/** A grid of ranks, and one rank's place in it. */
export type Mesh = {
	shape: number[];
	coordinate: number[];
	names?: unknown[];
	/** The mesh of which this one is some axes. */
	root?: Mesh;
};

/** A mesh axis that splits a tensor's axis. */
export type Cut = {meshAxis: number; axis: number};

/** A shard's offset is not stored: it follows from the mesh. */
export function boxOn(mesh: Mesh, shape: number[], cuts: Cut[]): Box {
	let box = wholeBox(shape);
	for (const {meshAxis, axis} of cuts) {
		box = share(box, axis, mesh.coordinate[meshAxis]!, mesh.shape[meshAxis]!);
	}

	return box;
}

export const isReplicaOn = (mesh: Mesh, cuts: Cut[]): boolean => mesh.coordinate.some((index, meshAxis) => index > 0 && !cuts.some(cut => cut.meshAxis === meshAxis));

export const meshOfRank = (shape: number[], rank: number): Mesh => ({shape, coordinate: denseStrides(shape).map((stride, axis) => Math.floor(rank / stride) % shape[axis]!)});
