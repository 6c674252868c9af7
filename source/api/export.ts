import {UserError} from '../core/errors.js';
import {openCheckpoint} from '../saves/open.js';
import {type Context, type Resolved, defineCommand, optionGroup} from './define/command.js';
import {types} from './define/types.js';
import {modelLocation} from './shared/model-location.js';
import {modelDestination, modelOptions, withFormatSettled} from './shared/model-options.js';
import {bestMetricOptions, pinOptions, runOptions, sourceOptions, writeOptions} from './shared/options.js';
import {isSplit, splitOptions} from './shared/split-options.js';
import {writeOrSplit} from './shared/write-or-split.js';

const choiceOptions = optionGroup('Source', {
	latest: {
		type: types.switch,
		conflicts: ['best', 'manifest'],
		help: 'take the run\'s newest checkpoint that verifies',
	},
	best: {
		type: types.switch,
		conflicts: ['manifest'],
		help: 'take the run\'s best checkpoint that verifies, by a metric',
	},
	...bestMetricOptions,
	pins: {...pinOptions.pins, needs: ['latest', 'best']},
	keptDir: {...pinOptions.keptDir, needs: ['latest', 'best']},
	logs: {...runOptions.logs, needs: ['latest', 'best']},
});

export const exportCommand = defineCommand({
	name: 'export',
	summary: 'Write the weights as Hugging Face safetensors',
	arguments: ['src', 'dst'],
	options: {
		src: {type: modelLocation, isRequired: true, help: 'a checkpoint in any format, or a run to choose one from'},
		dst: modelDestination,
		dtype: {type: types.dtype(), help: 'cast floating tensors to this dtype'},
		...modelOptions,
		...sourceOptions,
		...choiceOptions,
		...writeOptions,
		...splitOptions,
	},
	examples: [
		'ckptop export run/step_2000 model',
		'ckptop export run/step_2000 model --config base --dtype bfloat16',
		'ckptop export run model --best',
		'ckptop export run/step_2000 weights.safetensors --raw',
	],
	async run(given, context) {
		const options = withFormatSettled(given, given.dst);
		const {prepareExport} = await import('../models/conversions/export.js');
		const {dst: destination, key, manifest} = options;
		const isChosen = options.best === true || options.latest === true;
		const src = isChosen ? await chooseSource(options, context) : options.src;
		const request = {...options, destination, inParts: isSplit(options)};
		return writeOrSplit({
			phase: 'export',
			sources: [src],
			destination,
			async prepare(control) {
				const checkpoint = openCheckpoint(src, {key, manifest});
				const {details, lines = [], ...conversion} = await prepareExport(checkpoint, request, control);
				const choice = src === options.src ? [] : [`Took ${src}.`];
				return {...conversion, details: {...details, src}, lines: [...choice, ...lines]};
			},
		}, options, context);
	},
});

async function chooseSource(
	options: Resolved<typeof choiceOptions> & {src: string},
	context: Context,
): Promise<string> {
	const {chooseSaves} = await import('./shared/saves.js');
	const [row] = await chooseSaves(options.src, {...options, best: options.best ? 1 : undefined}, context);
	if (!row) {
		const message = `${options.src} holds no checkpoint that verifies.`;
		throw new UserError('no-good-checkpoint', message, {path: options.src});
	}

	return row.save.path;
}
