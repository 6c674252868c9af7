import type {Verdict} from '../models/examine/verify.js';
import {type Launched, defineCommand} from './define/command.js';
import {types} from './define/types.js';
import {withInputs} from './shared/inputs.js';
import {modelLocation} from './shared/model-location.js';
import {readOptions, sourceOptions} from './shared/options.js';
import {isSplit, splitOptions} from './shared/split-options.js';

export const verifyCommand = defineCommand({
	name: 'verify',
	summary: 'Check structure, checksums and values',
	arguments: ['src'],
	options: {
		src: {type: modelLocation, isRequired: true, help: 'a checkpoint in any format'},
		quick: {type: types.switch, help: 'check only the structure, without reading the tensors'},
		statistics: {type: types.switch, help: 'add each weight\'s norm and largest value to the JSON'},
		...sourceOptions,
		...readOptions,
		...splitOptions,
	},
	examples: [
		'ckptop verify run/checkpoint-2000',
		'ckptop verify run/checkpoint-* --quick',
		'ckptop verify run/global_step_50 --json | jq .resumable',
	],
	async run(options, context): Promise<Verdict | Launched> {
		const {src} = options;
		if (isSplit(options)) {
			const {verifyInParts} = await import('./shared/parts.js');
			return withInputs([src], async () => verifyInParts(src, options, context));
		}

		const {verifyAndStore} = await import('../runs/verify-save.js');
		const {deadTensorWarnings} = await import('../runs/neighbours.js');
		const verdict = await verifyAndStore(src, options, context.control());
		const warnings = [...verdict.warnings, ...await deadTensorWarnings(src, verdict)];
		context.warn(...warnings);
		return {...verdict, warnings, statistics: options.statistics ? verdict.statistics : undefined};
	},
});
