// Torch files spelt out in opcodes, for what torch itself would never write.
import {Buffer} from 'node:buffer';
import {zipOf} from './zip.js';

const text = value => `V${value}\n`;
const integers = values => `(${values.map(value => `I${value}\n`).join('')}t`;

/** A float32 view of the file's one storage, which holds four zeros. */
export function pickledTensor(shape, strides = shape.map(() => 0)) {
	const storage = `(${text('storage')}ctorch\nFloatStorage\n${text('0')}${text('cpu')}I4\ntQ`;
	return `ctorch._utils\n_rebuild_tensor_v2\n(${storage}I0\n${integers(shape)}${integers(strides)}I00\n}tR`;
}

export const pickledDict = members => `(${Object.entries(members).map(([key, value]) => text(key) + value).join('')}d`;

export function torchFile(pickle) {
	return zipOf([['archive/data.pkl', Buffer.from(`${pickle}.`, 'latin1')], ['archive/data/0', Buffer.alloc(16)]]);
}
