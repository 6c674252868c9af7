// From a checkpoint to a quantised GGUF, beside llama-quantize, which starts from a GGUF that is already written.
import {execFileSync} from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import process from 'node:process';
import {llamaPrograms} from '../interop/llama-cpp.js';
import {atMost, fasterThan, memoryWithin} from './targets.js';
import {
	bytesOf, cli, exportOf, input, output,
} from './workshop.js';

const asGguf = (source, scheme) => exportOf(source, {}, '--to', 'gguf', '--quantize', scheme);

function llamaQuantize(source, scheme) {
	const directory = `${source}-gguf`;
	const file = path.join(directory, 'model.gguf');
	if (!fs.existsSync(file)) {
		execFileSync(process.execPath, [cli, 'export', source, file]);
	}

	const command = [path.join(llamaPrograms(), 'llama-quantize'), file, output, scheme, '2'];
	return {command, reads: [directory], writes: true, isPeer: true};
}

function quantiseRow(size, scheme, {cpuPerGigabyte, speedUp}) {
	const source = input('tokenized', size);
	const gigabytes = bytesOf(source) / 1e9;
	return {
		title: `A bf16 model to ${scheme.toUpperCase()}`,
		contenders: {ckptop: asGguf(source, scheme), 'llama-quantize': llamaQuantize(source, scheme)},
		targets: [
			atMost('CPU for each GB', cpuPerGigabyte, results => results.ckptop.cpu / gigabytes, 's'),
			fasterThan(speedUp, 'llama-quantize'),
			memoryWithin(128),
		],
	};
}

export const ggufRows = {
	'gguf-q8': size => quantiseRow(size, 'q8_0', {cpuPerGigabyte: 3, speedUp: 1}),
	'gguf-q4-k-m': size => quantiseRow(size, 'q4_k_m', {cpuPerGigabyte: 14, speedUp: 2.5}),
	'gguf-tokenizer': size => ({
		title: 'A model with a tokenizer of Gemma\'s size to Q8_0',
		contenders: {ckptop: asGguf(input('tokenized', size / 8, 2 ** 18), 'q8_0')},
		targets: [memoryWithin(128)],
	}),
};
