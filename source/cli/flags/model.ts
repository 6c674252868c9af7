import {type Command, InvalidArgumentError} from 'commander';
import {type FloatDtype, parseDtype} from '../../core/dtypes.js';
import {positiveSize} from './common.js';
import {type LoraFlags, addLoraFlags, modelLocation} from './lora.js';
import {type NativeFlags, addNativeFlags, addTargetFlag} from './native.js';

export type MappingFlags = NativeFlags & {raw?: boolean; config?: string; stripPrefix?: string};

/** For the commands that map each input to the names of transformers. */
export function addMappingFlags(command: Command): Command {
	return addNativeFlags(command)
		.option('--raw', 'keep every weight under its own name: nothing is renamed, split or dropped')
		.option('--config <dir>', 'take the config, the tokenizer and a base\'s names from here', modelLocation)
		.option('--strip-prefix <text>', 'take only the weights under this prefix, such as model., and remove it');
}

export type ModelFlags = MappingFlags & LoraFlags & {maxShardSize?: number};

/** For the commands whose result is a model. */
export function addModelFlags(command: Command): Command {
	const description = 'split the weights into files of at most this size (default: 50GB; in parts, 5GB or less)';
	return addLoraFlags(addTargetFlag(addMappingFlags(command)))
		.option('--max-shard-size <size>', description, positiveSize);
}

export function floatDtype(text: string): FloatDtype {
	const dtype = parseDtype(text);
	if (dtype !== 'BF16' && dtype !== 'F16' && dtype !== 'F32') {
		throw new InvalidArgumentError('It must be bfloat16, float16 or float32.');
	}

	return dtype;
}
