import {openCheckpoint} from '../saves/open.js';
import {defineCommand} from './define/command.js';
import {types} from './define/types.js';
import {writeOptions} from './shared/options.js';
import {write} from './shared/write.js';

export const toSafetensorsCommand = defineCommand({
	name: 'to-safetensors',
	summary: 'Write a forge version as one safetensors file',
	arguments: ['repo', 'file'],
	options: {
		repo: {type: types.path, isRequired: true, help: 'a forge repository, or one of its manifests'},
		file: {type: types.path, isRequired: true, help: 'the safetensors file to write'},
		manifest: {type: types.text, help: 'which version to take (default: the latest)'},
		...writeOptions,
	},
	examples: [
		'ckptop to-safetensors repo model.safetensors',
		'ckptop to-safetensors repo step-500.safetensors --manifest manifest-000500.json',
	],
	async run(options, context) {
		const {prepareSingleFile} = await import('../models/conversions/export.js');
		const {repo, file: destination, manifest, verify} = options;
		const prepare = () => prepareSingleFile(openCheckpoint(repo, {manifest}), {destination, verify});
		return write({phase: 'convert', sources: [repo], destination, prepare}, options, context);
	},
});
