import {sameNumbers} from '../../../core/box.js';
import {isFloat} from '../../../core/dtypes.js';
import {type Expression, cast, named} from '../../../core/expression.js';
import {groupBy} from '../../../core/collections.js';
import type {Family} from '../../transformers/index.js';
import type {Tie} from '../../transformers/ties.js';
import {moduleOf} from '../tensors.js';

/** The base's weights under the names that they have in memory, while an adapter is merged into them. */
export class StateDict {
	private readonly tensors: Map<string, Expression>;
	private readonly family: Family | undefined;
	/** For each tied name, the name of the tensor that it shares. */
	private readonly ties = new Map<string, string>();
	private namesByModule: Map<string, string[]> | undefined;

	constructor(tensors: Expression[], family?: Family) {
		this.tensors = new Map(tensors.map(tensor => [tensor.name, tensor]));
		this.family = family;
	}

	/** The base's name for a name of the adapter's, which may be one that an older transformers had. */
	resolve(name: string): string {
		if (this.has(name) || !this.family) {
			return name;
		}

		const loading = this.family.loadings([name]).get(name)!;
		const loaded = loading.converter ? name : loading.name;
		return [loaded, ...this.namesInLanguageModel(name)].find(other => this.has(other)) ?? loaded;
	}

	has(name: string): boolean {
		return this.tensors.has(name) || this.ties.has(name);
	}

	get(name: string): Expression | undefined {
		const tensor = this.tensors.get(this.originalOf(name));
		return tensor && named(tensor, name);
	}

	/** Setting a tied name sets the tensor that it shares. */
	set(name: string, tensor: Expression): void {
		if (!this.has(name)) {
			this.namesByModule = undefined;
		}

		const original = this.originalOf(name);
		this.tensors.set(original, named(tensor, original));
	}

	/** As `load_state_dict` does, it keeps the dtype of the tensor that was there. */
	load(name: string, tensor: Expression): void {
		const {dtype} = this.get(name) ?? tensor;
		this.set(name, isFloat(dtype) && isFloat(tensor.dtype) ? cast(tensor, dtype) : tensor);
	}

	tie(copy: string, original: string): void {
		this.ties.set(copy, original);
		this.tensors.delete(copy);
	}

	/** Gives a tied name a tensor of its own, with the values that it shared. */
	untie(copy: string): void {
		this.tensors.set(copy, this.get(copy)!);
		this.ties.delete(copy);
	}

	tiedPairs(): Tie[] {
		return [...this.ties].map(([copy, original]) => ({copy, original}));
	}

	/** The name of the tensor that `name` shares, or else `name` itself. */
	originalOf(name: string): string {
		return this.ties.get(name) ?? name;
	}

	/** Whether `tensor` could take the place of `name` as it is. */
	fits(name: string, tensor: Expression): boolean {
		return sameNumbers(this.get(name)?.shape ?? [-1], tensor.shape);
	}

	parametersOf(module: string): Expression[] {
		this.namesByModule ??= groupBy([...this.tensors.keys(), ...this.ties.keys()], name => moduleOf(name));
		const modules = this.namesByModule.has(module)
			? [module]
			: [moduleOf(this.resolve(`${module}.weight`)), ...this.namesInLanguageModel(module)];
		const names = modules.map(each => this.namesByModule!.get(each)).find(Boolean);
		return names?.map(name => this.get(name)!) ?? [];
	}

	names(): string[] {
		return [...this.tensors.keys()];
	}

	/** As in `state_dict()`, a tied tensor is there under each of its names. */
	values(): Expression[] {
		return [...this.tensors.keys(), ...this.ties.keys()].map(name => this.get(name)!);
	}

	// AutoModelForCausalLM loads only the language model of a multimodal base, and an adapter has that one's names.
	private namesInLanguageModel(name: string): string[] {
		const prefix = this.family?.languageModel.prefix ?? '';
		return prefix === '' ? [] : [prefix + name, prefix + name.replace(/^model\./, '')];
	}
}
