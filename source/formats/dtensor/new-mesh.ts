// Works out the mesh that the resumed job will build. A DTensor loads only onto a mesh that equals its own.
import {volume} from '../../core/box.js';
import {UserError} from '../../core/errors.js';
import {mention} from '../../core/mentions.js';
import type {Mesh, Sharding} from './placement.js';
import type {DTensor} from './unpickle.js';

export type NewMesh = {
	/** The mesh of the whole new world. */
	shape: number[];
	/** Set if a replicate × shard mesh loses its first axis, and becomes 1-D. */
	dropsReplicateAxis: boolean;
	/** Which of the new axes an old mesh has. A tensor that tensor parallelism leaves alone is on a sub-mesh. */
	axesOf: (mesh: Mesh | undefined) => number[];
	shardingsOf: (tensor: DTensor) => Sharding[];
	/** For a mesh that verl built from its `fsdp_size`, the value that builds the new one. */
	fsdpSize?: number;
	/** What the job must do to build this mesh. */
	notes: string[];
};

type Sizes = {oldSize: number; worldSize: number; replicas?: number};

export function planMesh(tensors: DTensor[], sizes: Sizes): NewMesh {
	const {oldSize, worldSize, replicas} = sizes;
	const meshes = tensors.flatMap(({mesh}) => mesh.root ? [mesh.root, mesh] : [mesh]);
	const world = meshes.find(mesh => volume(mesh.shape) === oldSize) ?? {shape: [oldSize], coordinate: [0]};
	const axesOf = (mesh: Mesh | undefined): number[] => axesWithin(world, mesh ?? world);
	const shardingsOf = ({mesh, shardings}: DTensor): Sharding[] =>
		shardings!.map(({meshAxis, axis}) => ({meshAxis: axesOf(mesh)[meshAxis]!, axis}));

	const is2d = axesOf(world).length === 2;
	const isHybrid = is2d && tensors.every(tensor => shardingsOf(tensor).every(({meshAxis}) => meshAxis === 1));
	if (replicas !== undefined && !isHybrid) {
		const message = `${mention('replicas')} needs a replicate × shard mesh, and this checkpoint has none.`;
		throw new UserError('option-not-applicable', message, {option: '--replicas'});
	}

	const plan = {dropsReplicateAxis: false, axesOf, shardingsOf};
	if (!is2d) {
		return {...plan, shape: [worldSize], notes: []};
	}

	const isVerl = isHybrid && world.names?.join(',') === 'ddp,fsdp';
	const rows = isHybrid ? countReplicas(world, sizes, isVerl) : countDataParallelRanks(world, worldSize);
	const shape = [rows, worldSize / rows];
	const setting = isVerl ? `Set fsdp_size=${shape[1]}, and verl builds it.` : 'The job must build the same one.';
	// With a single replica, verl builds a mesh that has only the `fsdp` axis.
	if (isVerl && rows === 1 && meshes.every(mesh => mesh.shape.length === 2)) {
		return {
			shape: [worldSize],
			dropsReplicateAxis: true,
			fsdpSize: -1,
			axesOf: () => [0],
			shardingsOf: tensor => tensor.shardings!.map(({axis}) => ({meshAxis: 0, axis})),
			notes: [`The new mesh is 1-D. Verl builds it if fsdp_size is -1, or at least ${worldSize}.`],
		};
	}

	const note = `The new mesh is ${shape.join(' × ')}. ${setting} It must come before any other process group.`;
	return {...plan, shape, fsdpSize: isVerl ? shape[1] : undefined, notes: [note]};
}

function axesWithin(world: Mesh, mesh: Mesh): number[] {
	const isWhole = mesh.shape.length === world.shape.length && volume(mesh.shape) === volume(world.shape);
	const axisByName = (axis: number): number => mesh.names ? world.names?.indexOf(mesh.names[axis]) ?? -1 : -1;
	const axes = mesh.shape.map((_, axis) => isWhole ? axis : axisByName(axis));
	if (world.shape.length > 2 || axes.includes(-1)) {
		const message = 'Its tensors lie on unrelated meshes, or on one of more than two axes, '
			+ `so the new mesh cannot be derived. Use ${mention('to', 'sharded')}, or export.`;
		throw new UserError('unsupported-layout', message);
	}

	return axes;
}

function countReplicas(world: Mesh, {worldSize, replicas}: Sizes, isVerl: boolean): number {
	if (replicas !== undefined && worldSize % replicas !== 0) {
		const message = `${worldSize} ranks cannot form ${replicas} equal replicas.`;
		throw new UserError('invalid-world-size', message, {world_size: worldSize, replicas});
	}

	// Verl's config fixes the ranks within a replica, as `fsdp_size`. Elsewhere, the number of replicas is kept.
	const [oldReplicas, oldShards] = world.shape as [number, number];
	const choices = isVerl ? [worldSize / oldShards] : [oldReplicas, worldSize / oldShards];
	return replicas ?? choices.find(count => Number.isInteger(count) && worldSize % count === 0) ?? 1;
}

function countDataParallelRanks({shape}: Mesh, worldSize: number): number {
	const tensorParallel = shape[1]!;
	if (worldSize % tensorParallel !== 0) {
		const message = `The mesh is ${shape.join(' × ')}, and its second axis is tensor parallel, `
			+ `so the world size must be a multiple of ${tensorParallel}.`;
		throw new UserError('invalid-world-size', message, {world_size: worldSize, multiple_of: tensorParallel});
	}

	return worldSize / tensorParallel;
}
