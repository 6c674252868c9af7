// The `boostr` format: a `rank_R` directory of safetensors files for each rank.
import {sameNumbers, slice, wholeBox} from '../../core/box.js';
import {corrupt} from '../../core/errors.js';
import {groupBy} from '../../core/collections.js';
import {isFile} from '../../storage/files.js';
import * as path from '../../storage/location.js';
import type {Format, OpenCheckpoint, OpenOptions} from '../format.js';
import {type StoredTensor, takeFile, takeSafetensors} from '../reading/add-files.js';
import {CheckpointBuilder, type RankFile, rankFiles} from '../reading/builder.js';
import {parameterOf, slotOfDottedName} from '../reading/names.js';
import {TensorSet, describeHeader} from '../reading/tensor-set.js';
import {metaName, readMeta} from './meta.js';
import {readTrainingState, stateName} from './state.js';
import {type JoinedTensor, layOutBoostr} from './write.js';

const rankDirectory = /^rank_\d+$/;

export const boostr: Format = {
	name: 'boostr',
	claims: (names, directory) => names.includes(metaName)
		|| names.some(name => rankDirectory.test(name) && isFile(path.join(directory, name, 'model.safetensors'))),
	parts: /^rank_\d+$|^sharding_meta\.json$/,
	layout: {
		signature: /^sharding_meta\.json$/,
		files: [[/^sharding_meta\.json$/, 'weights']],
		nestedFiles: [
			[/^rank_\d+\/model\.safetensors$/, 'weights'],
			[/^rank_\d+\/optimizer\.safetensors$/, 'optimizer'],
			[/^rank_\d+\/training_state\.json$/, 'trainer-state'],
		],
		markers: [metaName],
	},
	ownsFolders: true,
	open,
};

function open(directory: string, options: OpenOptions): OpenCheckpoint {
	const builder = new CheckpointBuilder();
	const meta = readMeta(directory);
	builder.indexFiles.push(meta.path);
	const filesNamed = (name: string): RankFile[] =>
		rankFiles(meta.worldSize, rank => path.join(directory, `rank_${rank}`, name));
	const hasOptimizer = filesNamed('optimizer.safetensors').some(file => isFile(file.path));
	const modelFiles = filesNamed('model.safetensors');
	const optimizerFiles = hasOptimizer ? filesNamed('optimizer.safetensors') : [];
	const stateFiles = filesNamed(stateName);
	const present = new Set(builder.present([...modelFiles, ...optimizerFiles, ...stateFiles], meta.worldSize));
	const onlyPresent = (files: RankFile[]): RankFile[] => files.filter(file => present.has(file));

	const weights = joinRanks(builder, onlyPresent(modelFiles), name => meta.splitAxes.get(name));
	const slots = joinRanks(builder, onlyPresent(optimizerFiles), name => meta.splitAxes.get(parameterOf(name)));
	const names = new Set(weights.map(({tensor}) => tensor.name));
	const absent = [...meta.splitAxes.keys(), ...meta.owned].find(name => !names.has(name));
	if (absent !== undefined && builder.isSound) {
		builder.report(corrupt(meta.path, `lists ${absent}, which no rank holds.`, absent));
	}

	const [state] = onlyPresent(stateFiles).map(file =>
		builder.attempt(() => ({file: takeFile(builder, file), ...readTrainingState(file.path)}), file.rank));
	const isData = (name: string): boolean => name === metaName || rankDirectory.test(name);
	return builder.finish({
		format: 'boostr',
		path: directory,
		step: state?.step ?? options.stepByName,
		loss: state?.loss,
		worldSize: meta.worldSize,
		weights: weights.map(({tensor}) => tensor),
		hasOptimizer,
		optimizer: slots.map(({tensor}) => slotOfDottedName(tensor)),
		isData,
		details: {strategy: meta.strategy},
		reshard: target => layOutBoostr(target, {meta, weights, slots, hasOptimizer, stateFile: state!.file}),
	});
}

/** One rank's slice or copy of a tensor. */
type Part = StoredTensor & {file: RankFile};

/** Concatenates the tensors that have a split axis, in the order of the ranks. Any other tensor is replicated. */
function joinRanks(
	builder: CheckpointBuilder,
	files: RankFile[],
	splitAxisOf: (name: string) => number | undefined,
): JoinedTensor[] {
	const partsByName = groupBy(files.flatMap(file => {
		const contents = builder.attempt(() => takeSafetensors(builder, takeFile(builder, file)), file.rank);
		return (contents?.tensors ?? []).map(stored => ({...stored, file}));
	}), part => part.name);

	const tensors = new TensorSet();
	const areFilesWhole = builder.isSound;
	for (const [name, parts] of partsByName) {
		const axis = splitAxisOf(name);
		if (axis !== undefined && parts.length < files.length && areFilesWhole) {
			const lacking = files.find(file => !parts.some(part => part.file === file))!;
			builder.report(corrupt(lacking.path, `lacks its slice of ${name}.`, name), lacking.rank);
		}

		builder.attempt(() => {
			if (axis === undefined) {
				addReplicas(tensors, parts);
			} else {
				addSlices(tensors, parts, axis);
			}
		});
	}

	return tensors.finish(builder).map(tensor => ({
		tensor,
		splitAxis: splitAxisOf(tensor.name),
		ranks: partsByName.get(tensor.name)!.map(({file}) => file.rank),
	}));
}

function addReplicas(tensors: TensorSet, parts: Part[]): void {
	for (const [index, part] of parts.entries()) {
		tensors.piecesOf(part, part.file.path).add(wholeBox(part.shape), part.location, index > 0);
	}
}

function addSlices(tensors: TensorSet, parts: Part[], axis: number): void {
	const first = parts[0]!;
	const fits = ({dtype, shape}: Part): boolean =>
		axis < shape.length && dtype === first.dtype && sameNumbers(shape.with(axis, 0), first.shape.with(axis, 0));
	const misfit = parts.find(part => !fits(part));
	if (misfit) {
		const statement = `has a slice of ${misfit.name} as ${describeHeader(misfit)}, which cannot be joined `
			+ `along dimension ${axis} with rank ${first.file.rank}'s ${describeHeader(first)}.`;
		throw corrupt(misfit.file.path, statement, misfit.name);
	}

	const shape = first.shape.with(axis, parts.reduce((sum, part) => sum + part.shape[axis]!, 0));
	const pieces = tensors.piecesOf({...first, shape}, first.file.path);
	let start = 0;
	for (const part of parts) {
		pieces.add(slice(wholeBox(shape), axis, start, part.shape[axis]!), part.location);
		start += part.shape[axis]!;
	}
}
