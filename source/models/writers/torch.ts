import {archiveOutput, tensorValue} from '../../formats/codecs/torch/write.js';
import {copyOf} from '../../engine/plan.js';
import {basename} from '../../storage/location.js';
import {type WriteRequest, type WrittenFiles, isTorchFileName} from './index.js';

/** In a directory, the file has the name that the model's library looks for. */
export function write({tensors, destination, torchStem = 'pytorch_model'}: WriteRequest): WrittenFiles {
	const isFile = isTorchFileName(destination);
	const stateDict = new Map(tensors.map(tensor => [tensor.name, tensorValue(copyOf(tensor))]));
	const output = archiveOutput(isFile ? basename(destination) : `${torchStem}.bin`, stateDict);
	return {outputs: [output], shape: isFile ? 'file' : 'directory', sidePrefix: ''};
}
