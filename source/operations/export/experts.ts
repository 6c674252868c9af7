import {type Box, slice, wholeBox} from '../../checkpoint/box.js';
import {UserError} from '../../checkpoint/errors.js';
import {formatShape} from '../../text/format.js';
import type {NamedSegment} from '../../codecs/safetensors.js';
import {ranksOf} from '../../formats/reading/builder.js';

/** A weight of the result, which can make any box of itself. */
export type Exportable = {name: string; shape: number[]; isBuffer: boolean; segmentOf: (box: Box) => NamedSegment['segment']};

type Naming = {gate: string; up: string; down: string; block: string};

const projections: Naming = {
	gate: 'gate_proj', up: 'up_proj', down: 'down_proj', block: 'mlp',
};

const namings = new Map<string | undefined, Naming>([
	['olmoe', projections],
	['qwen2_moe', projections],
	['qwen3_moe', projections],
	['mixtral', {
		gate: 'w1', up: 'w3', down: 'w2', block: 'block_sparse_moe',
	}],
]);

/**
What a weight is saved as: itself, or one tensor for each expert where transformers trains them fused.
Each inner list stays together in one shard.
*/
export function savedForm({name, shape, segmentOf}: Exportable, family: string | undefined): NamedSegment[][] {
	const naming = namings.get(family);
	const renamed = naming ? name.replace('.mlp.', `.${naming.block}.`) : name;
	const [, prefix, kind] = (naming && /\.mlp\.experts\.\w+$/.test(name) ? /^(.*\.)(gate_up|down)_proj$/.exec(renamed) : undefined) ?? [];
	const whole = wholeBox(shape);
	if (!naming || prefix === undefined) {
		return [[{name: renamed, shape, segment: segmentOf(whole)}]];
	}

	if (shape.length !== 3 || (kind === 'gate_up' && shape[1]! % 2 !== 0)) {
		throw new UserError('uncoded', `${name} is ${formatShape(shape)}, which is not how ${family} fuses its experts. --raw exports it as it is.`);
	}

	const half = shape[1]! / 2;
	const parts: Array<[string, Box]> = kind === 'down' ? [[naming.down, whole]] : [[naming.gate, slice(whole, 1, 0, half)], [naming.up, slice(whole, 1, half, half)]];
	return parts.map(([part, box]) => ranksOf(shape[0]!).map(expert => ({name: `${prefix}${expert}.${part}.weight`, shape: box.size.slice(1), segment: segmentOf(slice(box, 0, expert, 1))})));
}
