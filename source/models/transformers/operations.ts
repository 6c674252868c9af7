// Transformers' ConversionOps, as views. None of them does arithmetic, so they commute with a cast and with a mean.
import {indices} from '../../core/box.js';
import {UserError} from '../../core/errors.js';
import {type Expression, shapeMismatch} from '../../core/expression.js';
import {mention} from '../../core/mentions.js';
import {concat, narrow, pad, reshape, select, stack, transpose} from '../../core/views.js';
import type {Direction} from './rules.js';
import type {ConverterOperation, Transform} from './table.js';

/**
A tensor on its way through a converter. `key` is the pattern that it matched, or the text that replaces one.
Tensors with the same `storage` would share memory in torch, and save_pretrained keeps those in one shard.
*/
export type ConverterItem = {key: string; tensor: Expression; storage: Expression};

export type ConverterContext = {
	transform: Transform;
	direction: Direction;
	/** A number from the config of the language model, or from the section of config.json that has this key. */
	setting: (name: string, section?: string) => number;
};

type Step = (items: ConverterItem[], operation: ConverterOperation, context: ConverterContext) => ConverterItem[];

/** An item that torch would have made as a copy. */
export const copied = (key: string, tensor: Expression): ConverterItem => ({key, tensor, storage: tensor});

const numbered = (pattern: string, index: number): string => pattern.replaceAll('*', String(index));

/** The tensors that matched one pattern. Joining without them would give a tensor of the wrong shape. */
function tensorsUnder(items: ConverterItem[], pattern: string): Expression[] {
	const tensors = items.filter(({key}) => key === pattern).map(({tensor}) => tensor);
	if (tensors.length === 0) {
		throw shapeMismatch(items[0]!.tensor, `joined to ${pattern}, which is missing`);
	}

	return tensors;
}

function split(tensor: Expression, axis: number, lengths: number[]): Expression[] {
	let start = 0;
	return lengths.map(length => {
		start += length;
		return narrow(tensor, axis, start - length, length);
	});
}

/** As torch.chunk, whose last part may be shorter. */
function chunk(tensor: Expression, axis: number, count: number): Expression[] {
	const total = tensor.shape.at(axis) ?? 0;
	const length = Math.ceil(total / count);
	if (length * (count - 1) >= total) {
		throw shapeMismatch(tensor, `split into ${count} parts along axis ${axis}`);
	}

	return split(tensor, axis, indices(count).map(index => Math.min(length, total - (index * length))));
}

function unbind(tensor: Expression, axis: number): Expression[] {
	if (tensor.shape.length < 2) {
		throw shapeMismatch(tensor, 'split into experts');
	}

	return indices(tensor.shape.at(axis)!).map(index => select(tensor, axis, index));
}

/** Within each of `groups` runs of an axis, turns `a b a b` into `a a b b`, or with `inverse` the other way. */
function deinterleave(tensor: Expression, axis: number, groups: number, inverse = false): Expression {
	const half = (tensor.shape[axis] ?? 0) / groups / 2;
	const unfolded = reshape(tensor, tensor.shape.toSpliced(axis, 1, groups, ...(inverse ? [2, half] : [half, 2])));
	return reshape(transpose(unfolded, axis + 1, axis + 2), tensor.shape);
}

const steps: Record<string, Step> = {
	Chunk([item], {dim = 0, num_shards_attribute: countKey}, {transform: {to}, setting}) {
		const keys = countKey === undefined ? to : indices(setting(countKey)).map(index => numbered(to[0]!, index));
		const parts = chunk(item!.tensor, dim, keys.length);
		if (countKey === undefined && keys.length === 2 && item!.tensor.shape[dim]! % 2 !== 0) {
			throw shapeMismatch(item!.tensor, `halved into ${keys.join(' and ')}`);
		}

		const staysContiguous = item!.tensor.shape.slice(0, dim).every(length => length === 1);
		const storage = staysContiguous ? item!.storage : undefined;
		return parts.map((tensor, index) => ({key: keys[index]!, tensor, storage: storage ?? tensor}));
	},

	Split([item], {dim = 0}, context) {
		const {tensor, storage} = item!;
		const parts = split(tensor, dim, projectionLengths(tensor, dim, context));
		return parts.map((part, index) => ({key: context.transform.to[index]!, tensor: part, storage}));
	},

	Concatenate(items, {dim = 0}, {transform: {from, to}}) {
		return [copied(to[0]!, concat(from.flatMap(pattern => tensorsUnder(items, pattern)), dim))];
	},

	SplitModulelist(items, {dim = 0}, {transform: {to}}) {
		return items.flatMap(({key, tensor, storage}) => unbind(tensor, dim).map((expert, index) => (
			{key: numbered(items.length === 1 ? to[0]! : key, index), tensor: expert, storage}
		)));
	},

	MergeModulelist(items, {dim = 0}, {transform: {from, to}}) {
		return from.map(key => copied(from.length === 1 ? to[0]! : key, stack(tensorsUnder(items, key), dim)));
	},

	Transpose([item], {dim0 = 0, dim1 = 1, check_dims: isOptional}, context) {
		const {tensor} = item!;
		const stays = isOptional === true && (context.direction === 'save' || hasModelLayout(tensor, context));
		return [copied(context.transform.to[0]!, stays ? tensor : transpose(tensor, dim0, dim1))];
	},

	Interleave([item], {dim = 0, inverse}, {transform: {to}}) {
		return [copied(to[0]!, deinterleave(item!.tensor, dim, 1, inverse))];
	},

	PermuteForRope(items, operation, {transform: {from, to}, setting}) {
		const {subconfig_key: section, permute_layer_names: only, inverse} = operation;
		const heads = setting('num_attention_heads', section);
		return items.map(item => {
			const key = from.length === 1 && to.length === 1 ? to[0]! : item.key;
			const isPermuted = only?.some(name => item.key.includes(name)) ?? true;
			return isPermuted ? copied(key, deinterleave(item.tensor, 0, heads, inverse)) : {...item, key};
		});
	},

	// The text experts and the vision experts are two tensors in memory, and one numbered list on disk.
	ErnieSplitAndDecoupleTextVisionExperts(items, {stack_dim: stackAxis = 0, concat_dim: axis = 1}, {transform}) {
		const fused = transform.from.map(pattern => tensorsUnder(items, pattern)[0]!);
		return transform.to.flatMap((pattern, projection) => fused
			.flatMap(storage => {
				const experts = unbind(chunk(storage, axis, transform.to.length)[projection]!, stackAxis);
				return experts.map(tensor => ({tensor, storage}));
			})
			.map((expert, index) => ({...expert, key: numbered(pattern, index)})));
	},

	ErnieFuseAndSplitTextVisionExperts(items, {stack_dim: stackAxis = 0, concat_dim: axis = 1}, {transform}) {
		return transform.to.map((key, modality) => {
			const projections = transform.from.map(pattern => {
				const experts = tensorsUnder(items, pattern);
				const count = Math.ceil(experts.length / transform.to.length);
				return stack(experts.slice(modality * count, (modality + 1) * count), stackAxis);
			});
			return copied(key, concat(projections, axis));
		});
	},

	Inkling2LoopDequantizeExperts(items, _, {transform: {to}}) {
		if (items.length > 1) {
			throw unsupported(`dequantising ${items[0]!.tensor.name}`);
		}

		return [{...items[0]!, key: to[0]!}];
	},

	// In memory each layer has four rows: query, key, value and MLP. On disk the inner two are a tensor of their own.
	Inkling2LoopMergeMessageQueries(items, {inverse}, {transform: {from, to}}) {
		const width = items[0]!.tensor.shape.at(-1)!;
		if (inverse) {
			const [query, inner, mlp] = split(items[0]!.tensor, 1, [1, 2, 1]);
			const outer = concat([query!, mlp!], 1);
			return [outer, inner!].map((rows, index) => copied(to[index]!, reshape(rows, [-1, width])));
		}

		const [outer, inner] = from.map(pattern => reshape(tensorsUnder(items, pattern)[0]!, [-1, 2, width]));
		const [query, mlp] = split(outer!, 1, [1, 1]);
		return [copied(to[0]!, concat([query!, inner!, mlp!], 1))];
	},

	Inkling2UnpadVocab([item], {inverse}, {transform: {to}, setting}) {
		const {tensor} = item!;
		const rows = setting(inverse ? 'vocab_size' : 'unpadded_vocab_size');
		const resized = inverse ? pad(tensor, 0, rows) : narrow(tensor, 0, 0, rows);
		return [copied(to[0]!, resized)];
	},
};

/** The sizes of the parts of a fused projection. transformers reads them off the built model, and we off the config. */
function projectionLengths(tensor: Expression, axis: number, {transform: {to}, setting}: ConverterContext): number[] {
	const targets = to.join(' ');
	let shares: number[];
	if (/q_proj.*k_proj.*v_proj/.test(targets)) {
		shares = [setting('num_attention_heads'), setting('num_key_value_heads'), setting('num_key_value_heads')];
	} else if (/in_proj_qkv.*in_proj_z.*in_proj_b.*in_proj_a/.test(targets)) {
		const heads = setting('linear_num_value_heads');
		const keys = setting('linear_num_key_heads') * setting('linear_key_head_dim');
		const values = heads * setting('linear_value_head_dim');
		shares = [(2 * keys) + values, values, heads, heads];
	} else {
		throw unsupported(`splitting ${tensor.name} into ${to.join(', ')}`);
	}

	const unit = tensor.shape[axis]! / shares.reduce((sum, share) => sum + share, 0);
	return shares.map(share => share * unit);
}

/** Fused experts are [experts, out, in] in memory, and may be either way round in a file. */
function hasModelLayout({name, shape}: Expression, {setting}: ConverterContext): boolean {
	const hidden = setting('hidden_size');
	return shape[name.includes('down_proj') ? 1 : 2] === hidden;
}

function unsupported(what: string): UserError {
	const message = `This model needs ${what}, which ckptop cannot do. `
		+ `${mention('raw')} keeps the weights as they are.`;
	return new UserError('unsupported-layout', message);
}

/** Runs the operations of a converter on the tensors that it has matched. */
export function runOperations(matched: ConverterItem[], context: ConverterContext): ConverterItem[] {
	let items = matched;
	for (const operation of context.transform.ops ?? []) {
		const step = steps[operation.op];
		if (!step) {
			throw unsupported(`transformers' ${operation.op} for ${items[0]!.tensor.name}`);
		}

		items = step(items, operation, context);
	}

	return items;
}
