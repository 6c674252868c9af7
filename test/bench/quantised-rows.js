// Decoding FP8 and NF4, merging into an NF4 base, and encoding FP8.
import fs from 'node:fs';
import path from 'node:path';
import {cacheDirectory, installOnce, pipInstall} from '../interop/environment.js';
import {fasterThan, memoryWithin, timeWithin} from './targets.js';
import {
	copyOf, exportOf, input, peer, python,
} from './workshop.js';

/** It wants an older transformers than the tests have, so that goes into a directory of its own too. */
function withLlmCompressor() {
	const pins = ['llmcompressor==0.15.0', 'transformers==5.21.0', 'auto-round==0.15.1', 'nvidia-ml-py', 'py-cpuinfo'];
	const prefix = path.join(cacheDirectory, 'llm-compressor');
	try {
		installOnce(prefix, [...pins, fs.readFileSync(path.join(python, '../../pins.json'), 'utf8')], () => {
			pipInstall(python, '--no-deps', '--target', prefix, ...pins);
		});
	} catch {
		return {skipped: 'not installed'};
	}

	return {env: {PYTHONPATH: prefix}};
}

function decodingRow(size, scheme, peerName) {
	const source = input(scheme, size);
	return {
		title: `Decode ${scheme.toUpperCase()} to bf16. cp copies a model of the output's size`,
		contenders: {
			library: peer(peerName, [source], {isReference: true}),
			ckptop: exportOf(source, {expect: 'reference'}, '--dequantize'),
			cp: copyOf(input('hf', size, 0)),
		},
		targets: [timeWithin(1.3, 'ckptop', 'cp'), memoryWithin(128)],
	};
}

const encodingTargets = [timeWithin(1.5, 'ckptop', 'cp'), memoryWithin(128)];

export const quantisedRows = {
	'decode-fp8': size => decodingRow(size, 'fp8', 'fp8_dequantizer'),
	'decode-nf4': size => decodingRow(size, 'nf4', 'bitsandbytes_decode'),
	'encode-fp8-block'(size) {
		const source = input('hf', size, 0);
		return {
			title: 'Quantise bf16 to FP8 in blocks',
			contenders: {
				ckptop: exportOf(source, {expect: input('fp8', size)}, '--quantize', 'fp8-block'),
				cp: copyOf(source),
			},
			targets: encodingTargets,
		};
	},
	'encode-fp8-dynamic'(size) {
		const source = input('hf', size, 0);
		return {
			title: 'Quantise bf16 to FP8 by rows',
			contenders: {
				'llm-compressor': peer('model_free_fp8', [source], {isReference: true, ...withLlmCompressor()}),
				ckptop: exportOf(source, {expect: 'reference'}, '--quantize', 'fp8-dynamic'),
				cp: copyOf(source),
			},
			targets: [...encodingTargets, fasterThan(4, 'llm-compressor')],
		};
	},
	'lora-qlora'(size) {
		const [adapter, base] = [input('lora', size, 16), input('nf4', size)];
		const checked = {reads: [adapter, base], expect: 'reference', close: true};
		return {
			title: 'Merge a float32 LoRA of rank 16 into an NF4 base. cp copies a model of the output\'s size',
			contenders: {
				peft: peer('peft_merge_decoded', [adapter, base], {isReference: true}),
				ckptop: exportOf(adapter, checked, '--merge-lora', '--base', base),
				cp: copyOf(input('hf', size, 0)),
			},
			targets: [fasterThan(3, 'peft'), memoryWithin(128)],
		};
	},
};
