// Joins the state dicts that each rank saved with torch.save, whoever named the files.
import {sameNumbers, volume} from '../../core/box.js';
import {corrupt} from '../../core/errors.js';
import {formatShape, listSome} from '../../core/text.js';
import type {Value} from '../codecs/pickle/values.js';
import {viewOf} from '../codecs/torch/views.js';
import type {CheckpointContents, Leaf, OpenOptions} from '../format.js';
import {entriesOf, leavesOf, tensorsUnder} from '../nested/leaves.js';
import {RankJoiner, type ShardLocator, replicatedShard} from '../nested/rank-joiner.js';
import {readState} from '../nested/state.js';
import {takeArchive, takeContainer, takeFile} from '../reading/add-files.js';
import type {CheckpointBuilder, RankFile} from '../reading/builder.js';
import {isLikelyBuffer, cleanName} from '../reading/names.js';
import {holdsReplica, localBox} from './placement.js';
import {readDTensor} from './unpickle.js';

/** Without a joiner, the files are only checked. */
export function takeFiles(builder: CheckpointBuilder, files: RankFile[], joiner?: RankJoiner): void {
	builder.attemptEach(files, file => {
		if (joiner) {
			joiner.add(file, takeArchive(builder, takeFile(builder, file)));
		} else {
			takeContainer(builder, takeFile(builder, file));
		}
	});
}

/** It adds each DTensor's name to `dtensorNames`. A plain tensor counts as replicated if `isReplicated` says so. */
export function shardLocator(
	worldSize: number,
	dtensorNames: Set<string>,
	isReplicated: (shape: number[], name: string) => boolean,
): ShardLocator {
	const plainNames = new Set<string>();
	const subMeshShards = new Set<string>();
	return ({path: keys, value}, view, file) => {
		const name = keys.join('.');
		if (view) {
			// Under pipeline parallelism, the first rank to hold a tensor need not be rank 0.
			const isReplica = plainNames.has(name);
			plainNames.add(name);
			return isReplicated(view.shape, name) ? {...replicatedShard(view, file.rank), isReplica} : undefined;
		}

		const tensor = readDTensor(value, file.path, name);
		if (!tensor?.shardings) {
			return undefined;
		}

		const {shape, local, mesh, shardings} = tensor;
		const box = localBox(mesh, shape, shardings);
		const areBothEmpty = volume(box.size) === 0 && volume(local.shape) === 0;
		if (!sameNumbers(box.size, local.shape) && !areBothEmpty) {
			const found = `${formatShape(local.shape)} of ${name}`;
			const expected = formatShape(box.size);
			throw corrupt(file.path, `has ${found}, but its place in the mesh calls for ${expected}.`, name);
		}

		// A sub-mesh exists once for each group of ranks, and every group holds the same shards.
		const id = `${mesh.coordinate.join(',')} ${name}`;
		const isReplica = subMeshShards.has(id) || holdsReplica(mesh, shardings);
		if (volume(mesh.shape) < worldSize) {
			subMeshShards.add(id);
		}

		dtensorNames.add(String(keys.at(-1)));
		return {shape, box, view: local, isReplica};
	};
}

const perRankState = /rng|random|data_?loader|sampler/i;

/** A loop's save in which each rank wrote its whole state. `files` are those that exist, and not empty. */
export function readRankStates(
	builder: CheckpointBuilder,
	files: RankFile[],
	options: OpenOptions,
): CheckpointContents {
	const [first, ...others] = files as [RankFile, ...RankFile[]];
	const rootOf = (file: RankFile): Value => takeArchive(builder, takeFile(builder, file));
	const root = rootOf(first);
	if (entriesOf(root, first.path).some(({value}) => readDTensor(value, first.path, 'a tensor'))) {
		const locator = shardLocator(files.at(-1)!.rank + 1, new Set(), (_, name) => !perRankState.test(name));
		const joiner = new RankJoiner(builder, locator);
		joiner.add(first, root);
		takeFiles(builder, others, joiner);
		const leaves = joiner.finish('incomplete')
			.filter(leaf => !leaf.isUnsupported || !perRankState.test(leaf.path.join('.')));
		const state = readState(builder, leaves, options);
		return {...state, provesWorldSize: true, otherTensors: [...state.otherTensors, ...joiner.rankLocalTensors]};
	}

	const leaves = leavesOf(builder, root, first.path);
	const state = readState(builder, leaves, options);
	const paths = state.storedPaths!();
	const parameters = new Set(state.weights.filter(tensor => !isLikelyBuffer(tensor))
		.map(({name}) => paths.get(cleanName(name))?.join('.')));
	const expected = checksumsOf(leaves, first.path, parameters);
	const otherTensors = [state.otherTensors];
	builder.attemptEach(others, file => {
		const own = leavesOf(builder, rootOf(file), file.path);
		otherTensors.push(tensorsUnder(`rank ${file.rank}`, own));
		// Plain tensors do not say whether they are copies or shards, but copies have equal checksums.
		if (expected === undefined || checksumsOf(own, file.path, parameters) !== expected) {
			builder.unconvertible ??= 'its ranks hold different weights, and nothing says how they were cut';
		}
	});
	return {...state, otherTensors: otherTensors.flat()};
}

/** Undefined for a file without CRCs. */
function checksumsOf(leaves: Leaf[], file: string, names: Set<string | undefined>): string | undefined {
	const views = leaves.filter(({path}) => names.has(path.join('.')))
		.map(leaf => viewOf(leaf.value(), file, 'a weight'));
	return views.every(view => view?.storage.crc !== undefined)
		? views.map(view => `${view!.storage.crc}+${view!.offset}`).join(' ')
		: undefined;
}

/** A file that should hold whole tensors may hold only the DTensor slices of the rank that wrote it. */
export function reportUngathered(builder: CheckpointBuilder, leaves: Leaf[], file: string): void {
	const names = leaves.filter(leaf => {
		const tensor = leaf.isUnsupported ? readDTensor(leaf.value(), file, leaf.path.join('.')) : undefined;
		return tensor !== undefined && volume(tensor.local.shape) < volume(tensor.shape);
	}).map(({path}) => path.join('.'));
	if (names.length > 0) {
		const cause = 'It was saved without being gathered, and the other ranks\' rows are in no file.';
		builder.report(corrupt(file, `holds only one rank's slice of ${listSome(names, 2)}. ${cause}`, names[0]));
	}
}
