import {extendTrainer} from './transformers.js';
import {trl} from './trl.js';

/** It generates subclasses of TRL's trainers, and adds no file to their saves. */
export const unsloth = extendTrainer({
	name: 'unsloth',
	label: 'unsloth',
	argumentsClass: String.raw`[\w.]*\n?[Uu]nsloth`,
	files: trl.files,
});
