// Megatron and torchtitan, in both directions. Each input is the real trainer's save of the benchmark's Llama.
import {execFileSync} from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import {nativeEnvironment} from '../native/environment.js';
import {memoryWithin, timeWithin} from './targets.js';
import {copyOf, dataDirectory, exportOf, input, output, script} from './workshop.js';

const targets = [timeWithin(1.2, 'ckptop', 'cp'), memoryWithin(128)];
const llama = size => input('hf', size, 0);

function trainerScript(...arguments_) {
	const {python, env} = nativeEnvironment();
	return {command: [python, script('native_trainers.py'), ...arguments_], env};
}

function saveOf(trainer, size) {
	const directory = path.join(dataDirectory, `${trainer}-${size}`);
	if (!fs.existsSync(directory)) {
		const {command: [python, ...arguments_], env} = trainerScript(`${trainer}_save`, directory, llama(size));
		console.error(`Making ${directory}`);
		execFileSync(python, arguments_, {env, stdio: 'pipe', maxBuffer: Infinity});
	}

	return directory;
}

function torchtitanConverter(direction, sources, options) {
	const contender = trainerScript(direction, output, ...sources);
	return {...contender, reads: [sources[0]], writes: true, isPeer: true, ...options};
}

// An import has no output check here. The trainers' saves were loaded from such imports, and their exports are checked.
export const nativeRows = {
	'native-export-torchtitan': size => ({
		title: 'Export from torchtitan 0.4, CRCs checked',
		contenders: {
			ckptop: exportOf(saveOf('torchtitan', size), {expect: llama(size)}, '--config', llama(size)),
			cp: copyOf(saveOf('torchtitan', size)),
			torchtitan: torchtitanConverter('to_hf', [saveOf('torchtitan', size), llama(size)], {expect: llama(size)}),
		},
		targets,
	}),

	'native-import-torchtitan': size => ({
		title: 'Import to torchtitan 0.4, CRCs written',
		contenders: {
			ckptop: exportOf(llama(size), {}, '--to', 'torchtitan-0.4'),
			cp: copyOf(llama(size)),
			torchtitan: torchtitanConverter('from_hf', [llama(size)]),
		},
		targets,
	}),

	'native-export-megatron': size => ({
		title: 'Export from Megatron at TP 2, CRCs checked',
		contenders: {
			ckptop: exportOf(saveOf('megatron', size), {expect: llama(size)}, '--derive-config'),
			cp: copyOf(saveOf('megatron', size)),
		},
		targets,
	}),

	'native-import-megatron': size => ({
		title: 'Import to Megatron, CRCs written',
		contenders: {
			ckptop: exportOf(llama(size), {}, '--to', 'megatron'),
			cp: copyOf(llama(size)),
		},
		targets,
	}),
};
