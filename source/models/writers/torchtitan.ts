import {pythonString} from '../../core/text.js';
import type {TitanRelease} from '../pretraining/recognise.js';
import {toTorchtitan} from '../pretraining/torchtitan/convert.js';
import {dcpFiles} from './dcp-files.js';
import {type LoadInstructions, type WriteRequest, type WrittenFiles, requireConfig} from './writer.js';

export function writeTorchtitan(request: WriteRequest, release: TitanRelease): WrittenFiles {
	const {model, destination} = request;
	const {tensors, warnings} = toTorchtitan(model.tensors, requireConfig(model, release), release);
	const instructions = torchtitanInstructions(release, destination);
	return {outputs: dcpFiles({tensors}, request), tensors: tensors.length, warnings, instructions};
}

export function torchtitanInstructions(release: TitanRelease, destination: string): LoadInstructions {
	const note = 'Give the run a new dump folder: a checkpoint that is already in it would be loaded instead.';
	if (release === 'torchtitan-0.4') {
		const python = `config.checkpointer = CheckpointManager.Config(initial_load_path=${pythonString(destination)})`;
		return {heading: 'torchtitan 0.4 has no flag for this. Put in the run\'s recipe:', python, note};
	}

	const flags = ['--checkpoint.enable', '--checkpoint.initial_load_path', destination];
	return {heading: 'Start torchtitan with:', flags, note};
}
