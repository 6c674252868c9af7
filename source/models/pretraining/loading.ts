// How a trainer loads what a writer made.
import {join as joinWords} from 'shlex';
import type {WriterName, WrittenFiles} from '../writers/index.js';
import {isIterationName, trackerFile} from './megatron/files.js';
import {basename, dirname, join} from '../../storage/location.js';

/** A trainer takes `flags` on its command line, or else needs a line of `python`. */
type Loading = {heading: string; flags?: string[]; python?: string; note?: string};

export function describeLoading(
	loader: WriterName,
	destination: string,
	files: WrittenFiles,
	modelFlags: string[],
): {lines: string[]; details: Record<string, unknown>} {
	const {heading, flags, python, note} = loadingOf(loader, destination, files, modelFlags);
	const lines = [heading, `  ${flags ? joinWords(flags) : python}`];
	return {
		lines: note === undefined ? lines : [...lines, note],
		details: {load_flags: flags ?? null, load_python: python ?? null, load_note: note ?? null},
	};
}

function loadingOf(loader: WriterName, destination: string, files: WrittenFiles, modelFlags: string[]): Loading {
	// A JSON string is a Python string too.
	const literal = (path: string): string => JSON.stringify(path);
	const titanNote = 'Give the run a new dump folder: a checkpoint that is already in it would be loaded instead.';
	switch (loader) {
		case 'megatron': {
			return megatronLoading(destination, modelFlags);
		}

		case 'torchtitan-0.2':
		case 'torchtitan-0.3': {
			const flags = ['--checkpoint.enable', '--checkpoint.initial_load_path', destination];
			return {heading: 'Start torchtitan with:', flags, note: titanNote};
		}

		case 'torchtitan-0.4': {
			const python = `config.checkpointer = CheckpointManager.Config(initial_load_path=${literal(destination)})`;
			return {heading: 'torchtitan 0.4 has no flag for this. Put in the run\'s recipe:', python, note: titanNote};
		}

		case 'dcp': {
			const python = `torch.distributed.checkpoint.load(state_dict, checkpoint_id=${literal(destination)})`;
			return {heading: 'Load it into a state dict that has only the weights:', python};
		}

		case 'torch': {
			const file = files.shape === 'file' ? destination : join(destination, files.outputs[0]!.name);
			return {heading: 'Load it with:', python: `torch.load(${literal(file)}, weights_only=True)`};
		}
	}
}

// Without --finetune, Megatron would also look for the optimizer, or go on from the source's place in the data.
function megatronLoading(destination: string, modelFlags: string[]): Loading {
	const heading = 'Start Megatron with:';
	const name = basename(destination);
	if (!isIterationName(name)) {
		return {heading, flags: ['--load', destination, '--finetune', ...modelFlags]};
	}

	const parent = dirname(destination);
	const iteration = name.replace(/^iter_0*(?=\d)/, '');
	const note = `${join(parent, trackerFile)} must say ${iteration}. ckptop has not changed it.`;
	return {heading, flags: ['--load', parent, '--finetune', ...modelFlags], note};
}
