// What llm-compressor writes: FP8 and int8 as they are, and int4, int8, NVFP4 and MXFP4 packed.
import * as v from 'valibot';
import {indices} from '../../core/box.js';
import {firstOfEach, getOrInsert} from '../../core/collections.js';
import {widthOf} from '../../core/dtypes.js';
import type {Expression} from '../../core/expression.js';
import {formatShape} from '../../core/text.js';
import {tolerate} from '../../core/tolerate.js';
import {transpose} from '../../core/views.js';
import {dequantise} from '../../engine/operations/dequantise.js';
import {type Code, bitsOf} from '../../engine/worker/codes.js';
import {asRecord} from '../../formats/codecs/json.js';
import {withoutNumbers} from '../transformers/names.js';
import {
	type Parts, type SchemeReader, blockWithin, gridOf, hasShape, inShape, needsFor, positiveCount, settingBytesOf,
	requireDtype, scalesFor, undecodable,
} from './parts.js';
import type {Stated} from './scheme.js';

const weightsSchema = v.object({
	num_bits: v.optional(positiveCount, 8),
	type: v.optional(v.picklist(['int', 'float']), 'int'),
	symmetric: v.optional(v.boolean(), true),
	strategy: v.nullish(v.picklist(['tensor', 'channel', 'group', 'tensor_group', 'block'])),
	group_size: v.nullish(v.union([positiveCount, v.literal(-1)])),
	block_structure: v.nullish(v.strictTuple([positiveCount, positiveCount])),
});

const groupSchema = v.object({targets: v.optional(v.array(v.string()), []), weights: v.nullish(weightsSchema)});

type Group = v.InferOutput<typeof weightsSchema> & {isTarget: (module: string) => boolean; isByClass: boolean};

/** One way in which a weight's codes could be read. */
type Reading = {code: Code; block: number[]; group: Group};

export function compressedTensorsReader(stated: Stated): SchemeReader {
	requirePlainCodes(stated);
	const groups = groupsOf(stated);
	const shapes = new Map<string, number[]>();

	return (stored, parts) => {
		const [, module, packing] = /^(.+)\.weight(_packed)?$/.exec(stored.name) ?? [];
		const isCodes = packing !== undefined || stored.dtype === 'F8_E4M3' || stored.dtype === 'I8';
		if (module === undefined || !isCodes || stored.shape.length < 2) {
			return undefined;
		}

		const name = `${module}.weight`;
		if (parts.take(`${name}_g_idx`)) {
			throw undecodable(`${name}_g_idx reorders its groups (actorder)`, {tensor: `${name}_g_idx`});
		}

		const storedScales = parts.require(`${name}_scale`, stored);
		const [shapeName, isInWords] = [`${name}_shape`, stored.dtype === 'I32'];
		const storedShape = isInWords ? parts.require(shapeName, stored) : parts.take(shapeName);
		// A mixture has tens of thousands of these, which differ only where their codes do.
		const kind = `${withoutNumbers(name)} ${stored.shape.join(',')}`;
		const shape = isInWords
			? getOrInsert(shapes, kind, () => readShape(storedShape!, stored))
			: stored.shape.with(-1, stored.shape.at(-1)! * (packing ? 2 : 1));
		const reading = chooseReading({module, stored, shape, scales: storedScales}, groups);
		const {code, block, group} = reading;

		const codes = inShape(stored, packedShape(shape, stored, code), `a weight of ${formatShape(shape)} needs`);
		const global = group.strategy === 'tensor_group' ? parts.require(`${name}_global_scale`, stored) : undefined;
		const divisor = global && inShape(requireDtype(global, 'F32', 'BF16', 'F16'), [1], 'one scale for all needs');
		const scales = scalesFor(storedScales, shape, block, divisor);
		const zeroPoints = zeroPointsOf({name, shape, stored}, reading, parts);
		return {decode: to => dequantise({name, shape, codes, code, block, scales, zeroPoints}, to)};
	};
}

/** These change what the codes mean. */
function requirePlainCodes(stated: Stated): void {
	if (Object.keys(asRecord(stated['transform_config'])).length > 0) {
		throw undecodable('they were rotated by the transform_config in config.json', {setting: 'transform_config'});
	}

	const sparsity = asRecord(stated['sparsity_config'])['format'] ?? 'dense';
	if (sparsity !== 'dense') {
		throw undecodable('the sparsity_config in config.json packs them', {setting: 'sparsity_config'});
	}

	const {format} = stated;
	if (typeof format === 'string' && format.includes('marlin')) {
		throw undecodable(`they are in the format ${format}`, {setting: 'format'});
	}
}

function groupsOf(stated: Stated): Group[] {
	return Object.entries(asRecord(stated['config_groups'])).flatMap(([name, settings]) => {
		const result = v.safeParse(groupSchema, settings);
		if (!result.success) {
			const setting = `${name}.${v.getDotPath(result.issues[0]) ?? 'weights'}`;
			throw undecodable(`config.json has a value for ${setting} that ckptop does not know`, {setting});
		}

		const {targets, weights} = result.output;
		const patterns = targets.filter(target => target.startsWith('re:'))
			.flatMap(target => tolerate(() => new RegExp(`^(?:${target.slice(3)})`)) ?? []);
		const isTarget = (module: string): boolean =>
			targets.includes(module) || patterns.some(pattern => pattern.test(module));
		return weights ? [{...weights, isTarget, isByClass: targets.some(target => /^[A-Z]\w*$/.test(target))}] : [];
	});
}

function readShape(tensor: Expression, codes: Expression): number[] {
	const axes = codes.shape.length;
	const bytes = settingBytesOf(requireDtype(tensor, 'I64', 'I32'));
	inShape(tensor, [axes], `${codes.name} needs`);
	return indices(axes).map(axis => bytes.readUInt32LE(axis * widthOf(tensor.dtype)));
}

const packedShape = (shape: number[], {dtype}: Expression, code: Code): number[] =>
	shape.with(-1, Math.ceil(shape.at(-1)! * bitsOf(code) / 8 / widthOf(dtype)));

/** By the dtype of the stored codes, and their type and bits in the config. */
const codeKinds = new Map<string, Code>([
	['F8_E4M3 float8', 'e4m3'],
	['I8 int8', 'int8'],
	['I8 int4', 'int8'],
	['I32 int8', 'offsetInt8'],
	['I32 int4', 'offsetInt4'],
	['U8 float4', 'e2m1'],
]);

type Weight = {module: string; stored: Expression; shape: number[]; scales: Expression};

/** A target may be a class, or a name that the module has only once it is loaded. Then its tensors must tell. */
function chooseReading({module, stored, shape, scales}: Weight, groups: Group[]): Reading {
	const tiers = [groups.filter(({isTarget}) => isTarget(module)), groups.filter(({isByClass}) => isByClass), groups];
	const candidates = tiers.find(tier => tier.length > 0) ?? [];
	const readings = candidates.flatMap(group => {
		const code = codeKinds.get(`${stored.dtype} ${group.type}${group.num_bits}`);
		return code ? [{code, block: blockOf(group, shape), group}] : [];
	});
	if (!readings[0]) {
		const kinds = candidates.map(group => `${group.type}${group.num_bits}`).join(' or ') || 'in no config group';
		const known = 'ckptop knows only float8 as F8_E4M3, float4 as U8, and int4 and int8 as I8 or I32';
		throw undecodable(`${stored.name} is ${kinds}, stored as ${stored.dtype}, and ${known}`, {tensor: stored.name});
	}

	const fitting = readings.filter(({code, block}) =>
		hasShape(scales, gridOf(shape, block)) && hasShape(stored, packedShape(shape, stored, code)));
	if (firstOfEach(fitting, ({code, block, group}) => [code, block, group.symmetric].join(',')).length > 1) {
		throw undecodable(`several config groups fit ${stored.name}, and they differ`, {tensor: stored.name});
	}

	return fitting[0] ?? readings[0];
}

function blockOf({strategy, group_size: size, block_structure: structure}: Group, shape: number[]): number[] {
	const [rows, columns] = shape.slice(-2) as [number, number];
	if (strategy === 'block' && structure) {
		return blockWithin(shape, [Math.min(structure[0], rows), Math.min(structure[1], columns)]);
	}

	// Without a strategy, the group size implies one.
	const isWhole = strategy === 'tensor' || (!strategy && !size);
	const isByGroup = strategy !== 'channel' && typeof size === 'number' && size > 0;
	return blockWithin(shape, isWhole ? [rows, columns] : [1, isByGroup ? Math.min(size, columns) : columns]);
}

function zeroPointsOf(
	{name, shape, stored}: {name: string; shape: number[]; stored: Expression},
	{code, block, group}: Reading,
	parts: Parts,
): Expression | undefined {
	if (group.symmetric) {
		// Old releases saved zeros.
		parts.take(`${name}_zero_point`);
		return undefined;
	}

	const points = requireDtype(parts.require(`${name}_zero_point`, stored), 'I8', 'I32');
	const grid = gridOf(shape, block);
	const reason = needsFor(shape, block);
	if (points.dtype === 'I8') {
		return dequantise({name: points.name, shape: grid, codes: inShape(points, grid, reason), code: 'int8'}, 'F32');
	}

	// These are packed down the rows.
	const swapped = (lengths: number[]): number[] => [...lengths.slice(0, -2), lengths.at(-1)!, lengths.at(-2)!];
	const packed = swapped(packedShape(swapped(grid), points, code));
	const codes = transpose(inShape(requireDtype(points, stored.dtype), packed, reason), -1, -2);
	return transpose(dequantise({name: points.name, shape: swapped(grid), codes, code}, 'F32'), -1, -2);
}
