import {Buffer} from 'node:buffer';
import {share, wholeBox} from '../../core/box.js';
import type {Value} from '../../formats/codecs/pickle/values.js';
import {layOutSafetensors} from '../../formats/codecs/safetensors.js';
import {archiveOutput, literalTensor} from '../../formats/codecs/torch/write.js';
import type {Weight} from './model.js';

export function weightsFile(weights: Weight[], rank: number, worldSize: number): Buffer {
	const slices = weights.map(weight => ({...rowsOf(weight, rank, worldSize), dtype: 'F32' as const}));
	const {header, order} = layOutSafetensors(slices, {format: 'pt'});
	return Buffer.concat([header, ...order.map(({values}) => new Uint8Array(values.buffer))]);
}

/** The state of SGD with momentum, as torch.save would write it. */
export function optimizerFile(weights: Weight[], rank: number, worldSize: number): Buffer {
	const state = new Map(weights.map((weight): [Value, Value] => {
		const {name, shape, values} = rowsOf(weight, rank, worldSize);
		return [name, new Map([['momentum_buffer', literalTensor(values.map(value => value / 100), shape)]])];
	}));
	const group = new Map<Value, Value>([['params', weights.map(({name}) => name)]]);
	return torchFile(new Map<Value, Value>([['state', state], ['param_groups', [group]]]));
}

export function torchFile(value: Value): Buffer {
	const {segments} = archiveOutput('', value);
	return Buffer.concat(segments.flatMap(segment => segment.kind === 'bytes' ? [segment.data] : []));
}

function rowsOf({name, shape, values}: Weight, rank: number, worldSize: number): Weight {
	const {start, size} = share(wholeBox(shape), 0, rank, worldSize);
	const row = values.length / shape[0]!;
	return {name, shape: size, values: values.slice(row * start[0]!, row * (start[0]! + size[0]!))};
}
