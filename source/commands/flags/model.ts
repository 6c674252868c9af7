import {type Command, InvalidArgumentError} from 'commander';
import {type FloatDtype, parseDtype} from '../../checkpoint/dtypes.js';
import {path, positiveSize} from './common.js';

export type ModelFlags = {raw?: boolean; config?: string; maxShardSize?: number};

/** For the commands whose result is a model directory. */
export function addModelFlags(command: Command): Command {
	return command
		.option('--raw', 'keep every weight under its own name: no tied head dropped, no experts split')
		.option('--config <dir>', 'take config.json and the tokenizer from this directory', path)
		.option('--max-shard-size <size>', 'split the weights into files of at most this size (default: 50GB; in parts, 5GB)', positiveSize);
}

export function floatDtype(text: string): FloatDtype {
	const dtype = parseDtype(text);
	if (dtype !== 'BF16' && dtype !== 'F16' && dtype !== 'F32') {
		throw new InvalidArgumentError('It must be bfloat16, float16 or float32.');
	}

	return dtype;
}
