// A PipelineModule saves each layer in a file of its own. Only the optimizer shows which there must be.
import type {Tensor} from '../../core/checkpoint.js';
import {incomplete} from '../../core/errors.js';
import {plural} from '../../core/text.js';
import * as path from '../../storage/location.js';
import {type Value, asDict, asList, lookUp} from '../codecs/pickle/values.js';
import type {CheckpointContents} from '../format.js';
import {leavesOf} from '../nested/leaves.js';
import type {CheckpointBuilder} from '../reading/builder.js';
import {type Tag, layerFile, modelFile} from './files.js';

const layerName = (index: number): string => `layer_${String(index).padStart(2, '0')}-model_states.pt`;

export class Pipeline {
	private readonly weights: Tensor[] = [];
	private readonly layers = new Set<number>();
	/** The layers that ZeRO's `param_shapes` name. */
	private readonly trainedLayers = new Set<number>();
	private readonly buffers = new Set<Value>();
	private readonly storedNames: string[] = [];
	/** How many parameters have optimizer state, where that is saved without ZeRO. */
	private trainedCount = 0;
	private readonly hasExperts: boolean;
	/** Whether each layer lies whole in its file. */
	private readonly isWhole: boolean;
	private hasOddTensors = false;
	private readonly builder: CheckpointBuilder;
	private readonly tag: Tag;

	constructor(builder: CheckpointBuilder, tag: Tag) {
		this.builder = builder;
		this.tag = tag;
		this.hasExperts = tag.names.some(name => name.includes('expert_'));
		this.isWhole = !this.hasExperts && !tag.names.some(name => layerFile.exec(name)?.[2]);
	}

	/** Returns whether it has taken the file's tensors as weights. */
	add(file: string, root: Value): boolean {
		const index = layerFile.exec(path.basename(file))?.[1];
		if (index === undefined) {
			this.addStage(modelFile.test(path.basename(file)) ? root : null);
			return false;
		}

		// A PipelineModule names each layer by its index.
		const nameOf = (key: Value): string => `${Number(index)}.${key as string}`;
		this.layers.add(Number(index));
		this.storedNames.push(...[...asDict(root)?.keys() ?? []].map(key => nameOf(key)));
		const leaves = this.isWhole ? leavesOf(this.builder, root, file) : [];
		this.weights.push(...leaves.flatMap(({tensor}) => tensor ? [{...tensor, name: nameOf(tensor.name)}] : []));
		if (leaves.some(leaf => leaf.isUnsupported)) {
			this.hasOddTensors = true;
		}

		return this.isWhole;
	}

	finish(): Partial<CheckpointContents> {
		if (this.builder.isSound) {
			this.reportMissingLayers();
		}

		if (this.isWhole && !this.hasOddTensors) {
			this.builder.unconvertible = undefined;
		}

		return {weights: this.weights, ownNamesOf: 'DeepSpeed\'s pipeline'};
	}

	private addStage(model: Value): void {
		this.trainedCount += asDict(lookUp(model, 'optimizer', 'state'))?.size ?? 0;
		for (const name of asList(lookUp(model, 'buffer_names')) ?? []) {
			this.buffers.add(name);
		}

		const names = (asList(lookUp(model, 'param_shapes')) ?? []).flatMap(group => [...asDict(group)?.keys() ?? []]);
		for (const name of names.filter(each => typeof each === 'string' && /^\d+\./.test(each))) {
			this.trainedLayers.add(Number.parseInt(name as string, 10));
		}
	}

	private reportMissingLayers(): void {
		const {builder, tag, layers} = this;
		const missing = [...this.trainedLayers].filter(index => !layers.has(index));
		for (const index of missing) {
			builder.report(incomplete(path.join(tag.directory, layerName(index)), 'is missing.'));
		}

		const stored = this.storedNames.filter(name => !this.buffers.has(name)).length;
		if (stored < this.trainedCount && !this.hasExperts) {
			// A layer that is only a function has no file, so the first gap is the likeliest and no more.
			const gap = Array.from({length: layers.size + 1}, (_, index) => index).find(index => !layers.has(index))!;
			builder.report(incomplete(path.join(tag.directory, layerName(gap)), 'or a later layer\'s file is missing: '
			+ `the optimizer has state for ${plural(this.trainedCount, 'parameter')}, and the layers hold ${stored}.`));
		}
	}
}
