// The trainers that ckptop knows. To add one, write its file in trainers/ and list it here.
import {isStandardName} from '../formats/hf/files.js';
import {readHead} from '../storage/byte-source.js';
import {describeFile, entriesIn, isDirectory, namesIn} from '../storage/files.js';
import {basename, join} from '../storage/location.js';
import {getOrInsert} from '../core/collections.js';
import type {SaveFacts, TrackerRule, Trainer} from './trainer.js';
import {accelerate} from './trainers/accelerate.js';
import {axolotl} from './trainers/axolotl.js';
import {composer} from './trainers/composer.js';
import {deepspeedTrainer} from './trainers/deepspeed.js';
import {lightning} from './trainers/lightning.js';
import {litgpt} from './trainers/litgpt.js';
import {llamaFactory, llamaFactoryV1} from './trainers/llama-factory.js';
import {megatron} from './trainers/megatron.js';
import {msSwift} from './trainers/ms-swift.js';
import {nemoRl} from './trainers/nemo-rl.js';
import {olmoCore} from './trainers/olmo-core.js';
import {openRlhf} from './trainers/openrlhf.js';
import {plainLoop} from './trainers/plain.js';
import {shardedTrainer} from './trainers/sharded.js';
import {slime} from './trainers/slime.js';
import {timm} from './trainers/timm.js';
import {torchtitan} from './trainers/torchtitan.js';
import {torchtune} from './trainers/torchtune.js';
import {transformers} from './trainers/transformers.js';
import {trl} from './trainers/trl.js';
import {ultralytics} from './trainers/ultralytics.js';
import {unsloth} from './trainers/unsloth.js';
import {verl} from './trainers/verl.js';

/** Where several fit a save, as when the Trainer drives DeepSpeed, the first is the one that resumes from it. */
export const trainers: Trainer[] = [
	shardedTrainer,
	axolotl,
	msSwift,
	llamaFactory,
	unsloth,
	trl,
	transformers,
	llamaFactoryV1,
	torchtune,
	accelerate,
	verl,
	litgpt,
	lightning,
	openRlhf,
	deepspeedTrainer,
	slime,
	megatron,
	torchtitan,
	olmoCore,
	nemoRl,
	composer,
	timm,
	ultralytics,
	plainLoop,
];

export function mayBeNamedBy({saveName, saveSuffix}: Trainer, name: string): boolean {
	return saveName.test(name) || (saveSuffix !== undefined && name.endsWith(saveSuffix));
}

const stagingAffix = /^te?mp[-_]|[-_.]te?mp$/;

/** The name that a save will get once it is whole. */
export const finalNameOf = (name: string): string => name.replace(stagingAffix, '');

/** The trainers that had a hand in a save, from its name and its files' relative names. The main one comes first. */
export function trainersOf(saveName: string, fileNames: string[], facts?: SaveFacts): Trainer[] {
	const byFiles = trainers.filter(({signature, recognises}) =>
		fileNames.some(name => signature?.test(name)) || (facts !== undefined && recognises?.(facts)));
	// An export is often named after the save that it was made from.
	const isModelDirectory = fileNames.some(name => isStandardName(name));
	const byName = trainers.filter(trainer => !trainer.sharesNames && mayBeNamedBy(trainer, finalNameOf(saveName)))
		.filter(({savesModelDirectory}) => savesModelDirectory === true || !isModelDirectory);
	return [...new Set([...byFiles, ...byName, plainLoop])];
}

/** As `trainersOf`, but it also looks into the files that tell apart trainers with the same layout. */
export function trainersAt(path: string): Trainer[] {
	// Two levels are enough to recognise any trainer.
	const names = (isDirectory(path) ? entriesIn(path) : []).flatMap(({name, kind}) =>
		kind === 'file' ? name : [name, ...namesIn(join(path, name)).map(inner => `${name}/${inner}`)]);
	const heads = new Map<string, string>();
	const headOf = (name: string): string => getOrInsert(heads, name, () => {
		const file = name === '' || names.includes(name) ? describeFile(join(path, name)) : undefined;
		return file ? readHead(file, 4096).toString('latin1') : '';
	});
	return trainersOf(basename(path), names, {path, names, headOf});
}

/** One of the trainers' lists, such as their `weightsFolders`, joined over all of them. */
export function ofAllTrainers<Item>(listOf: (trainer: Trainer) => Item[] | undefined): Item[] {
	return [...new Set(trainers.flatMap(trainer => listOf(trainer) ?? []))];
}

export const trackerRules = (): TrackerRule[] => ofAllTrainers(({trackers}) => trackers);
