import {volume} from '../../checkpoint/box.js';
import {UserError} from '../../checkpoint/errors.js';
import type {Cut, Mesh} from './placement.js';
import type {DTensor} from './value.js';

/** The mesh of the whole new world. */
export type NewMesh = {
	shape: number[];
	/** Which of its axes an old mesh stands for. A tensor that tensor parallelism leaves alone lies on only one. */
	axesOf: (mesh: Mesh | undefined) => number[];
	cutsOf: (tensor: DTensor) => Cut[];
};

/** Only the axis that FSDP shards over changes, unless `replicas` says otherwise. */
export function planMesh(tensors: DTensor[], {oldSize, worldSize, replicas}: {oldSize: number; worldSize: number; replicas?: number}): NewMesh {
	const whole = tensors.flatMap(({mesh}) => [mesh.root ?? [], mesh]).flat().find(mesh => volume(mesh.shape) === oldSize);
	const old = whole?.shape ?? [oldSize];
	const axesOf = (mesh: Mesh | undefined): number[] => {
		const isWhole = !mesh || (mesh.shape.length === old.length && volume(mesh.shape) === oldSize);
		const axes = isWhole ? [...old.keys()] : mesh.shape.map((_, axis) => mesh.names ? whole?.names?.indexOf(mesh.names[axis]) ?? -1 : -1);
		if (old.length > 2 || axes.includes(-1)) {
			throw new UserError('uncoded', 'Its tensors lie on unrelated meshes, or on one of more than two axes, so the new mesh cannot be derived. Use --to sharded, or export.');
		}

		return axes;
	};

	const cutsOf = ({mesh, cuts}: DTensor): Cut[] => cuts!.map(({meshAxis, axis}) => ({meshAxis: axesOf(mesh)[meshAxis]!, axis}));
	const isReplicated = old.length === 2 && tensors.every(tensor => cutsOf(tensor).every(cut => cut.meshAxis === 1));
	if (replicas !== undefined && !isReplicated) {
		throw new UserError('uncoded', '--replicas applies only to a replicate × shard mesh, and this checkpoint has none.');
	}

	if (old.length !== 2) {
		return {shape: axesOf(whole).map(() => worldSize), axesOf, cutsOf};
	}

	const [first, second] = old as [number, number];
	const rows = isReplicated ? replicas ?? [first, worldSize / second, 1].find(count => Number.isInteger(count) && worldSize % count === 0)! : worldSize / second;
	if (!Number.isInteger(rows) || worldSize % rows !== 0) {
		throw new UserError('uncoded', isReplicated
			? `${worldSize} ranks cannot form ${rows} equal replicas.`
			: `The mesh is ${first} × ${second}, and its second axis is tensor parallel, so the world size must be a multiple of ${second}.`);
	}

	return {shape: [rows, worldSize / rows], axesOf, cutsOf};
}
