import path from 'node:path';
import {sameNumbers, slice, wholeBox} from '../../checkpoint/box.js';
import {corrupt} from '../../checkpoint/errors.js';
import type {Tensor} from '../../checkpoint/model.js';
import {isFile} from '../../storage/files.js';
import type {Format, OpenCheckpoint} from '../format.js';
import {stepFromDirectory} from '../step.js';
import {
	CheckpointBuilder, type RankFile, rankFiles,
} from '../reading/builder.js';
import {slotOf} from '../reading/names.js';
import {takeSideFiles} from '../reading/side-files.js';
import {type StoredTensor, takeFile, takeSafetensors} from '../reading/add-files.js';
import {TensorSet, describeHeader} from '../reading/tensor-set.js';
import {metaName, parameterOf, readMeta} from './meta.js';
import {readTrainingState, stateName} from './state.js';
import {type Holders, layOutBoostr} from './write.js';

const rankDirectory = /^rank_\d+$/;

export const boostr: Format = {
	name: 'boostr',
	claims: (names, directory) => names.includes(metaName) || names.some(name => rankDirectory.test(name) && isFile(path.join(directory, name, 'model.safetensors'))),
	parts: /^rank_\d+$|^sharding_meta\.json$/,
	open,
};

function open(directory: string): OpenCheckpoint {
	const builder = new CheckpointBuilder();
	const meta = readMeta(directory);
	const filesNamed = (name: string): RankFile[] => rankFiles(meta.worldSize, rank => path.join(directory, `rank_${rank}`, name));
	const [models, moments, states] = [filesNamed('model.safetensors'), filesNamed('optimizer.safetensors'), filesNamed(stateName)];
	const hasOptimizer = moments.some(file => isFile(file.path));
	const present = new Set(builder.present([...models, ...(hasOptimizer ? moments : []), ...states], meta.worldSize));

	const [weights, weightHolders] = join(builder, models.filter(file => present.has(file)), name => meta.splitAxes.get(name));
	const [slots, slotHolders] = join(builder, moments.filter(file => present.has(file)), name => meta.splitAxes.get(parameterOf(name)));
	const names = new Set(weights.map(({name}) => name));
	const lost = builder.isSound ? [...meta.splitAxes.keys(), ...meta.owned].find(name => !names.has(name)) : undefined;
	if (lost !== undefined) {
		builder.report(corrupt(path.join(directory, metaName), `lists ${lost}, which no rank holds.`, lost));
	}

	const [record] = states.filter(file => present.has(file)).map(file => builder.attempt(() => ({file: takeFile(builder, file), ...readTrainingState(file.path)}), file.rank));
	return builder.finish({
		format: 'boostr',
		path: directory,
		step: record?.step ?? stepFromDirectory(directory),
		loss: record?.loss,
		worldSize: meta.worldSize,
		weights,
		hasOptimizer,
		optimizer: slots.map(tensor => slotOf(parameterOf(tensor.name), tensor.name.slice(parameterOf(tensor.name).length + 1), tensor)),
		sideFiles: takeSideFiles(builder, directory, {isDeep: true, isData: name => name === metaName || rankDirectory.test(name)}),
		details: {strategy: meta.strategy},
		reshard: request => layOutBoostr(request, {
			meta, weights, slots: hasOptimizer ? slots : undefined, weightHolders, slotHolders, state: record!.file,
		}),
	});
}

type Part = StoredTensor & {file: RankFile};

/** Concatenates the tensors that are split, in order of rank. Any other name that several ranks hold is a replica. */
function join(builder: CheckpointBuilder, files: RankFile[], splitAxisOf: (name: string) => number | undefined): [Tensor[], Holders] {
	const byName = new Map<string, Part[]>();
	for (const file of files) {
		for (const stored of builder.attempt(() => takeSafetensors(builder, takeFile(builder, file)).tensors, file.rank) ?? []) {
			byName.set(stored.name, byName.get(stored.name) ?? []).get(stored.name)!.push({...stored, file});
		}
	}

	const tensors = new TensorSet();
	const areFilesWhole = builder.isSound;
	for (const [name, parts] of byName) {
		const axis = splitAxisOf(name);
		const lacking = areFilesWhole && axis !== undefined && parts.length < files.length && files.find(file => !parts.some(part => part.file === file));
		if (lacking) {
			builder.report(corrupt(lacking.path, `lacks its slice of ${name}.`, name), lacking.rank);
		}

		builder.attempt(() => {
			addParts(tensors, parts, axis);
		});
	}

	return [tensors.finish(builder), new Map([...byName].map(([name, parts]) => [name, parts.map(({file}) => file.rank)]))];
}

function addParts(tensors: TensorSet, parts: Part[], axis: number | undefined): void {
	const first = parts[0]!;
	if (axis === undefined) {
		for (const part of parts) {
			tensors.piecesOf(part, part.file.path).add(wholeBox(part.shape), part.location, part !== first);
		}

		return;
	}

	const odd = parts.find(({dtype, shape}) => axis >= shape.length || dtype !== first.dtype || !sameNumbers(shape.with(axis, 0), first.shape.with(axis, 0)));
	if (odd) {
		throw corrupt(odd.file.path, `has a slice of ${odd.name} as ${describeHeader(odd)}, which cannot be joined along dimension ${axis} with rank ${first.file.rank}'s ${describeHeader(first)}.`, odd.name);
	}

	const shape = first.shape.with(axis, parts.reduce((sum, part) => sum + part.shape[axis]!, 0));
	const pieces = tensors.piecesOf({...first, shape}, first.file.path);
	let from = 0;
	for (const part of parts) {
		pieces.add(slice(wholeBox(shape), axis, from, part.shape[axis]!), part.location);
		from += part.shape[axis]!;
	}
}
