// Which weights of a model are quantised to FP8, so that transformers, vLLM and SGLang load the result.
import {volume} from '../../core/box.js';
import {groupBy} from '../../core/collections.js';
import {isFloat} from '../../core/dtypes.js';
import {UserError} from '../../core/errors.js';
import type {Expression} from '../../core/expression.js';
import {mention} from '../../core/mentions.js';
import {formatShape, listSome} from '../../core/text.js';
import {blockLength} from '../../engine/operations/fp8.js';
import {isInLayer, lastPartOf, moduleOf} from '../lora/tensors.js';
import type {SavedModel} from '../model.js';
import {classOfConv1dNames, conv1dNames} from '../transformers/conv1d.js';
import {namesOf, templateOf} from '../transformers/names.js';

/** Servers join the members of each list into one matrix, in this order. */
const fusedModules = [
	['q_proj', 'k_proj', 'v_proj'],
	['gate_proj', 'up_proj'],
	['w1', 'w3'],
	['q_a_proj', 'kv_a_proj_with_mqa'],
	['in_proj_qkv', 'in_proj_z'],
];

// Not any matrix will do: GPT-2's are transposed, routers are sensitive, and a loader replaces only nn.Linear.
const projections = new Set([...fusedModules.flat(), ...`
	o_proj out_proj qkv_proj q_b_proj kv_b_proj in_proj_qkvz query_key_value dense
	down_proj gate_up_proj w2 fc1 fc2 dense_h_to_4h dense_4h_to_h
`.trim().split(/\s+/)]);

const otherModality = /vis(?:ual|ion)|audio|speech|image|video|projector|merger|connector|resampler|perceiver/;

// Mamba's fused kernels take this weight itself, and would get the codes without their scales.
const usedDirectly = /\.(?:mixer|mamba)\.out_proj\.weight$/;

const expertOf = (name: string): string | undefined => /^.+\.experts(?=\.\d+\.)/.exec(name)?.[0];

export function chooseProjections(model: SavedModel, inBlocks: boolean): {chosen: Expression[]; warnings: string[]} {
	const {tensors, family} = model;
	const loadings = family?.loadings(namesOf(tensors));
	const loadedName = ({name}: Expression): string => loadings?.get(name)!.name ?? name;
	const prefix = family?.languageModel.prefix ?? '';
	const matrices = tensors
		.filter(({dtype, shape}) => isFloat(dtype) && shape.length >= 2 && volume(shape) > 0)
		.filter(each => isInLayer(each.name) && !otherModality.test(each.name) && loadedName(each).startsWith(prefix));
	requireSeparateExperts(matrices);

	const staysFloat32 = family?.float32Test('BF16');
	// What from_pretrained splits or reorders would leave its scales behind. It does know how to stack experts.
	const isRearranged = ({name}: Expression): boolean =>
		loadings?.get(name)!.converter !== undefined && expertOf(name) === undefined;
	const hasLinearsOfGpt = classOfConv1dNames(model.config) === 'Linear';
	const isProjection = (layer: string): boolean =>
		projections.has(layer) || (hasLinearsOfGpt && conv1dNames.test(layer));
	const isKnown = (tensor: Expression): boolean => tensor.shape.length === 2 && tensor.name.endsWith('.weight')
		&& isProjection(lastPartOf(moduleOf(tensor.name))) && !usedDirectly.test(tensor.name)
		&& !isRearranged(tensor) && !staysFloat32?.(loadedName(tensor));

	const groups = [...groupBy(matrices, tensor => groupOf(tensor.name)).values()];
	const known = groups.filter(group => group.every(tensor => isKnown(tensor)));
	const misaligned = inBlocks ? known.filter(group => !isAligned(group)) : [];
	const chosen = known.filter(group => !misaligned.includes(group)).flat();
	const warnings = [
		describeMisaligned(misaligned.flat()),
		describeUnknown(matrices, new Set(known.flat())),
		inBlocks ? describeRagged(chosen) : undefined,
	].filter(warning => warning !== undefined);
	if (chosen.length === 0) {
		const message = ['The model has no linear layers that ckptop can quantise.', ...warnings].join(' ');
		throw new UserError('cannot-quantise', message);
	}

	return {chosen, warnings};
}

function requireSeparateExperts(matrices: Expression[]): void {
	const fused = matrices.find(({name, shape}) => shape.length === 3 && /expert|moe/i.test(name));
	if (fused) {
		const message = `${fused.name} holds all of a layer's experts, as ${formatShape(fused.shape)}. `
			+ 'ckptop quantises only experts that are saved one by one, and these are most of the model.';
		throw new UserError('cannot-quantise', message, {tensor: fused.name});
	}
}

const fusedWith = (name: string): string[] | undefined =>
	fusedModules.find(members => members.includes(lastPartOf(moduleOf(name))));

/** All of a group are quantised, or none. */
function groupOf(name: string): string {
	const members = fusedWith(name);
	return expertOf(name) ?? (members ? `${moduleOf(moduleOf(name))} ${members[0]}` : name);
}

/** Whether the blocks of each member would begin at a block of the joined matrix. */
function isAligned(group: Expression[]): boolean {
	return group.length === 1 || group.every(({name, shape}) => shape[0]! % blockLength === 0
		|| [undefined, lastPartOf(moduleOf(name))].includes(fusedWith(name)?.at(-1)));
}

const isRagged = ({shape}: Expression): boolean =>
	shape.some(length => length > blockLength && length % blockLength !== 0);

const kindsOf = (tensors: Expression[]): string =>
	listSome([...new Set(tensors.map(({name}) => templateOf(name)))], 6);

const byRows = mention('quantize', 'fp8-dynamic');

function describeMisaligned(tensors: Expression[]): string | undefined {
	return tensors.length === 0
		? undefined
		: `Left ${kindsOf(tensors)} unquantised: servers join them, so their rows must come in whole blocks of `
			+ `${blockLength}. ${byRows} has no such limit.`;
}

// Routers and the like are a small share of any model.
function describeUnknown(matrices: Expression[], known: Set<Expression>): string | undefined {
	const elementsOf = (tensors: Expression[]): number => tensors.reduce((sum, {shape}) => sum + volume(shape), 0);
	const unknown = matrices.filter(tensor => !known.has(tensor));
	const share = elementsOf(unknown) / elementsOf(matrices);
	return share > 0.1
		? `Left ${kindsOf(unknown)} unquantised, which is ${Math.round(share * 100)}% of the layers' weights: `
		+ 'ckptop does not know that loaders take them in FP8.'
		: undefined;
}

/**
Without FP8 kernels, transformers takes a block to be the shape divided by the grid of scales. It raises an error if
that leaves a remainder, as with 576 rows, and decodes 192 rows as two blocks of 96.
*/
function describeRagged(chosen: Expression[]): string | undefined {
	const ragged = chosen.filter(tensor => isRagged(tensor));
	return ragged.length === 0
		? undefined
		: `${kindsOf(ragged)} end in short blocks, as in DeepSeek-V3. Wherever transformers has no FP8 kernels, `
			+ `as on a CPU, it refuses those or decodes them wrongly. ${byRows} has no blocks.`;
}
