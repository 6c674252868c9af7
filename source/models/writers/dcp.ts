import {pythonString} from '../../core/text.js';
import {hasMegatronLayout} from '../pretraining/megatron/files.js';
import {frameworkOf, titanReleaseOf} from '../pretraining/recognise.js';
import {dcpFiles} from './dcp-files.js';
import {megatronCheckpoint} from './megatron.js';
import {torchtitanInstructions} from './torchtitan.js';
import type {WriteRequest, WrittenFiles} from './writer.js';

/** Weights that have Megatron's or torchtitan's names are written so that that framework can start from them. */
export default function writeDcp(request: WriteRequest): WrittenFiles {
	const {model: {tensors}, source, destination} = request;
	const framework = frameworkOf({weights: tensors});
	if (framework === 'megatron' && hasMegatronLayout(source)) {
		return megatronCheckpoint({tensors, source: source.format === 'dcp' ? source : undefined}, request);
	}

	const outputs = dcpFiles({tensors, source}, request);
	// Weights that lay deeper in the state dict, as an EMA copy does, stay there, where torchtitan does not look.
	const isNested = [...source.storedPaths?.().values() ?? []].some(path => path.length > 1);
	if (framework === 'torchtitan' && !(isNested && source.format === 'dcp')) {
		return {outputs, instructions: torchtitanInstructions(titanReleaseOf(tensors), destination)};
	}

	const python = `torch.distributed.checkpoint.load(state_dict, checkpoint_id=${pythonString(destination)})`;
	return {outputs, instructions: {heading: 'Load it into a state dict that has only the weights:', python}};
}
