import {volume} from '../../checkpoint/box.js';
import {UserError} from '../../checkpoint/errors.js';
import type {DTensor} from './value.js';

/** The shape that the mesh takes on `worldSize` ranks. Only the axis that FSDP shards over changes, unless `replicas` says otherwise. */
export function newMeshShape(tensors: DTensor[], {oldSize, worldSize, replicas}: {oldSize: number; worldSize: number; replicas?: number}): number[] {
	const shape = tensors[0]?.mesh.shape ?? [oldSize];
	if (shape.length > 2 || tensors.some(({mesh}) => mesh.shape.length !== shape.length || volume(mesh.shape) !== oldSize)) {
		throw new UserError('Its tensors lie on several meshes, or on one of more than two axes, so the new mesh cannot be derived. Use --to sharded, or export.');
	}

	const isReplicated = shape.length === 2 && tensors.every(({cuts}) => cuts!.every(cut => cut.meshAxis === 1));
	if (replicas !== undefined && !isReplicated) {
		throw new UserError('--replicas applies only to a replicate × shard mesh, and this checkpoint has none.');
	}

	if (shape.length === 1) {
		return [worldSize];
	}

	const [first, second] = shape as [number, number];
	const rows = isReplicated ? replicas ?? [first, worldSize / second, 1].find(count => Number.isInteger(count) && worldSize % count === 0)! : worldSize / second;
	if (!Number.isInteger(rows) || worldSize % rows !== 0) {
		throw new UserError(isReplicated
			? `${worldSize} ranks cannot form ${rows} equal replicas.`
			: `The mesh is ${first} × ${second}, and its second axis is tensor parallel, so the world size must be a multiple of ${second}.`);
	}

	return [rows, worldSize / rows];
}
