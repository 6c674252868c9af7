import {pythonString} from '../../core/text.js';
import {copyOf} from '../../engine/plan.js';
import {archiveOutput, tensorValue} from '../../formats/codecs/torch/write.js';
import {join} from '../../storage/location.js';
import type {WriteRequest, WrittenFiles} from './writer.js';

/** In a directory, the file has the name that the model's library looks for. */
export default function writeTorch({model, library, destination, fileName}: WriteRequest): WrittenFiles {
	const name = fileName ?? `${library.name === 'transformers' ? 'pytorch_model' : library.stem}.bin`;
	const path = fileName === undefined ? join(destination, name) : destination;
	const stateDict = new Map(model.tensors.map(tensor => [tensor.name, tensorValue(copyOf(tensor))]));
	return {
		outputs: [archiveOutput(name, stateDict)],
		instructions: {heading: 'Load it with:', python: `torch.load(${pythonString(path)}, weights_only=True)`},
	};
}
