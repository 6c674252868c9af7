import {fileOfRegion} from '../core/file-table.js';
import {piecesOf} from '../core/pieces.js';
import type {Description} from '../models/examine/inspect.js';
import {stepFromDirectory} from '../saves/names.js';
import {openCheckpoint, requireSound} from '../saves/open.js';
import {basename, dirname} from '../storage/location.js';
import {defineCommand} from './define/command.js';
import {types} from './define/types.js';
import {modelLocation} from './shared/model-location.js';
import {readOptions, sourceOptions} from './shared/options.js';

export type Inspection = Description & {
	/** For a forge version, the file that holds each weight. */
	weight_shards?: Record<string, string>;
};

export const inspectCommand = defineCommand({
	name: 'inspect',
	summary: 'Describe a checkpoint from its metadata',
	arguments: ['src'],
	options: {
		src: {
			type: types.list(modelLocation, 'words'),
			isRequired: true,
			help: 'a checkpoint, or the files of one Energon state',
		},
		tensors: {type: types.switch, help: 'list the weights'},
		digest: {type: types.switch, help: 'list them with the SHA-256 of each, which reads them all'},
		...sourceOptions,
		...readOptions,
	},
	examples: [
		'ckptop inspect run/step_2000',
		'ckptop inspect run/iter_0002000 --json | jq .parallel_sizes',
		'ckptop inspect model.safetensors --digest',
		'ckptop inspect model.gguf --tensors',
	],
	async run({src, key, manifest, tensors, digest}, context): Promise<Inspection> {
		const {openEnergon} = await import('../formats/energon/read.js');
		const {describeCheckpoint, digestsOf, listWeights} = await import('../models/examine/inspect.js');
		const checkpoint = src.length > 1
			? {...openEnergon(src), step: stepFromDirectory(dirname(src[0]!))}
			: openCheckpoint(src[0]!, {key, manifest});
		const {weights, format, fileTable} = checkpoint;
		const inspection: Inspection = await describeCheckpoint(checkpoint);
		if (digest) {
			requireSound(checkpoint);
			inspection.weights = listWeights(weights, await digestsOf(weights, context.control()));
		} else if (tensors === true || format === 'forge') {
			inspection.weights = listWeights(weights);
		}

		if (format === 'forge') {
			const fileName = (region: number): string => basename(fileOfRegion(fileTable, region).path);
			inspection.weight_shards = Object.fromEntries(weights.map(tensor =>
				[tensor.name, piecesOf(tensor).map(({region}) => fileName(region)).join('')]));
		}

		context.warn(...inspection.warnings);
		return inspection;
	},
});
