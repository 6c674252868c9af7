// Reads a universal checkpoint, from ds_to_universal.py or from a reshard. Its files are `zero/PARAMETER/SLOT.pt`.
import {denseStrides, volume} from '../../core/box.js';
import {corrupt} from '../../core/errors.js';
import type {OptimizerSlot, Tensor} from '../../core/checkpoint.js';
import {asDict, asList, asNumber, lookUp} from '../codecs/pickle/values.js';
import {viewOf} from '../codecs/torch/views.js';
import {isDirectory, listDirectory} from '../../storage/files.js';
import * as path from '../../storage/location.js';
import {compareNaturally} from '../../core/text.js';
import type {CheckpointContents, LoadFault} from '../format.js';
import {takeArchive, takeContainer, takeFile, tensorOfView} from '../reading/add-files.js';
import {CheckpointBuilder} from '../reading/builder.js';
import {namedFile, slotOf} from '../reading/names.js';
import {type Tag, hasModelFilePerRank, modelFile, rankModelName, sharedModelName, stateFile} from './files.js';
import {type UniversalState, findLoadFaults, frozenAmong} from './load-faults.js';
import {completeWeights, joinFrozenParameters, readFlatGroups} from './model-files.js';
import {findParallelism, isEnabled, stageOf, zeroSettings} from './settings.js';

const weightSlot = 'fp32';

export function readUniversal(builder: CheckpointBuilder, tag: Tag): CheckpointContents {
	const directory = path.join(tag.directory, 'zero');
	const slotsByName = listSlots(directory);
	const shapes = new Map(readFlatGroups(tag)?.flat().map(({name, shape}) => [name, shape]));
	// DeepSpeed also gives buffers and frozen parameters a directory, but with no slot except their weights.
	const isTrained = (name: string): boolean =>
		shapes.size === 0 || shapes.has(name) || slotsByName.get(name)!.length > 1;
	const allSlots = new Set([weightSlot, ...[...slotsByName.values()].flat()]);

	const masters: Tensor[] = [];
	const otherTensors: Tensor[] = [];
	const optimizer: OptimizerSlot[] = [];
	for (const name of new Set([...slotsByName.keys(), ...shapes.keys()])) {
		for (const slot of isTrained(name) ? allSlots : [weightSlot]) {
			const file = path.join(namedFile(directory, name, tag.modelFile.path), `${slot}.pt`);
			const tensor = builder.attempt(() => readSlot(builder, file, name, shapes.get(name)));
			if (tensor && slot !== weightSlot) {
				optimizer.push(slotOf(name, slot, tensor));
			} else if (tensor) {
				(isTrained(name) ? masters : otherTensors).push(tensor);
			}
		}
	}

	builder.attempt(() => {
		takeContainer(builder, takeFile(builder, {path: path.join(directory, 'optimizer_state.pt')}));
	});
	// A reshard drops `ds_config`, and writes the model file under the names of both kinds of stage.
	if (lookUp(tag.model, 'ds_config') === undefined) {
		const modelFiles = [sharedModelName, rankModelName(0)].map(name => path.join(tag.directory, name));
		builder.present(modelFiles.map(file => ({rank: 0, path: file})), 1);
	}

	builder.unconvertible ??= findParallelism(tag);
	if (shapes.size === 0) {
		builder.warnings.push('This universal checkpoint holds no frozen weights, buffers or tied names.');
	}

	const weights = completeWeights(builder, tag, [...masters, ...readOtherModelFiles(builder, tag)]);
	const trained = new Set(masters.map(({name}) => name));
	const loadFaults = (): LoadFault[] => findLoadFaults({
		...readGlobalState(directory),
		flatGroupCount: readFlatGroups(tag)?.length ?? 1,
		slots: [...allSlots].filter(slot => slot !== weightSlot),
		frozen: frozenAmong(weights, tag, name => trained.has(name)),
		usesRoundRobin: isEnabled(zeroSettings(tag.model).get('round_robin_gradients')),
	});
	const hasOptimizer = optimizer.length > 0;
	return {weights, optimizer, otherTensors, hasOptimizer, loadFaults, details: {universal: true}};
}

function readGlobalState(directory: string): Pick<UniversalState, 'stage' | 'groups' | 'step'> {
	const scratch = new CheckpointBuilder();
	const root = takeArchive(scratch, takeFile(scratch, {path: path.join(directory, 'optimizer_state.pt')}));
	const groups = lookUp(root, 'optimizer_state_dict', 'param_groups') ?? lookUp(root, 'param_groups');
	return {
		stage: stageOf(root),
		groups: asList(groups)?.flatMap(group => asDict(group) ?? []) ?? [],
		step: lookUp(root, 'optimizer_state_dict', 'state', 0, 'step'),
	};
}

function listSlots(directory: string): Map<string, string[]> {
	const names = listDirectory(directory).filter(name => isDirectory(path.join(directory, name)));
	return new Map(names.toSorted(compareNaturally).map(name => {
		const files = listDirectory(path.join(directory, name)).filter(file => file.endsWith('.pt'));
		return [name, files.map(file => path.basename(file, '.pt'))];
	}));
}

/** Undefined for a slot that is a plain number. `shape` is the parameter's, if the model file gives it. */
function readSlot(builder: CheckpointBuilder, file: string, name: string, shape?: number[]): Tensor | undefined {
	const root = takeArchive(builder, takeFile(builder, {path: file}));
	const view = viewOf(asDict(root) ? lookUp(root, 'param') : root, file, name);
	if (!view && path.basename(file, '.pt') === weightSlot) {
		throw corrupt(file, `holds no tensor for ${name}.`, name);
	}

	// From stage 3, DeepSpeed saves a bare and flat tensor.
	if (view?.shape.length !== 1 || asDict(root)) {
		return view && tensorOfView(builder, name, view);
	}

	if (!shape || volume(shape) !== view.shape[0] || view.strides[0] !== 1) {
		builder.unconvertible ??= `${name} is saved flat, and its shape is not recorded`;
		return tensorOfView(builder, name, view);
	}

	return tensorOfView(builder, name, {...view, shape, strides: denseStrides(shape)});
}

/** Checks the model files after the first. If they are all of stage 3's, this returns the frozen parameters in them. */
function readOtherModelFiles(builder: CheckpointBuilder, tag: Tag): Tensor[] {
	const files = tag.names.filter(name => stateFile.test(name))
		.map(name => ({rank: Number(modelFile.exec(name)?.[1] ?? 0), path: path.join(tag.directory, name)}));
	const worldSize = asNumber(lookUp(tag.model, 'dp_world_size'));
	if (hasModelFilePerRank(tag) && files.length === worldSize && builder.unconvertible === undefined) {
		return joinFrozenParameters(builder, tag, files, worldSize);
	}

	builder.attemptEach(files.filter(file => file.path !== tag.modelFile.path), file => {
		takeContainer(builder, takeFile(builder, file));
	});
	return [];
}
