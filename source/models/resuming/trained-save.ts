// What a save shows of the job that trained it.
import type {OpenCheckpoint} from '../../formats/format.js';
import {type EnergonState, findEnergonStates} from '../../saves/energon-state.js';
import {type Inventory, takeInventory} from '../../saves/inventory.js';
import {stepFromName} from '../../saves/names.js';
import type {SaveToResume} from '../../saves/resume-facts.js';
import {trainers} from '../../saves/table.js';
import {readTracker} from '../../saves/trackers.js';
import type {Trainer} from '../../saves/trainer.js';
import {lightning} from '../../saves/trainers/lightning.js';
import {plainLoop} from '../../saves/trainers/plain.js';
import {basename, dirname, join} from '../../storage/location.js';
import {readMegatronSettings} from '../pretraining/megatron/settings.js';
import {frameworkOf, titanReleaseOf} from '../pretraining/recognise.js';

type Known = 'path' | 'checkpoint' | 'savedSize' | 'megatronSettings' | 'titanRelease';

export type TrainedSave = Pick<SaveToResume, Known> & {
	inventory: Inventory;
	trainer: Trainer;
	step: number | undefined;
	energonStates: EnergonState[];
};

export async function describeTrainedSave(checkpoint: OpenCheckpoint, own: Inventory): Promise<TrainedSave> {
	// Lightning has DeepSpeed save under the tag `checkpoint`, in a directory that it names as it would name a file.
	const isLightningTag = checkpoint.format === 'deepspeed' && own.path.endsWith('.ckpt/checkpoint');
	const inventory = isLightningTag ? takeInventory(dirname(own.path))! : own;
	const {path} = inventory;
	const framework = frameworkOf(checkpoint);
	const trainer = isLightningTag ? lightning : trainerOf(checkpoint, inventory);
	const megatronSettings = framework === 'megatron' ? await readMegatronSettings(checkpoint) : undefined;
	const recordedSize = megatronSettings?.['world_size'];
	return {
		path,
		inventory,
		checkpoint,
		trainer,
		step: trainer.takesStepFromName ? stepFromName(basename(path)) : checkpoint.step,
		savedSize: typeof recordedSize === 'number' ? recordedSize : countRanks(checkpoint, inventory),
		megatronSettings,
		titanRelease: framework === 'torchtitan' ? titanReleaseOf(checkpoint.weights) : undefined,
		energonStates: findEnergonStates(inventory, megatronSettings?.['dataloader_save']),
	};
}

const namesOf = ({files}: Inventory): string[] => files.map(({name}) => name);

/** A listing goes by names. But any loop may name its saves `step-N`, and a trainer's save may have been renamed. */
function trainerOf(checkpoint: OpenCheckpoint, inventory: Inventory): Trainer {
	const isOwn = ({holdsOwnState}: Trainer) => holdsOwnState?.(checkpoint, namesOf(inventory));
	const {trainer} = inventory;
	return trainer !== plainLoop && isOwn(trainer) !== false
		? trainer
		: trainers.find(each => !each.sharesNames && isOwn(each)) ?? plainLoop;
}

function countRanks({format, worldSize, reshard}: OpenCheckpoint, inventory: Inventory): number | undefined {
	if (format === 'deepspeed' && worldSize !== undefined) {
		const modelRanks = namesOf(inventory).flatMap(name => /mp_rank_(\d+)_model_states/.exec(name)?.[1] ?? []);
		return worldSize * Math.max(1, new Set(modelRanks).size);
	}

	// Where the weights are whole, only the files of RNG state show how many ranks there were.
	const rngFiles = reshard ? 0 : inventory.files.filter(({role}) => role === 'rng').length;
	return Math.max(worldSize ?? 0, rngFiles) || undefined;
}

/** The save as its trainer would find it where it lies. */
export function inPlace(trained: TrainedSave, worldSize: number | undefined): SaveToResume {
	const {path, inventory, checkpoint, savedSize, trainer: {trackers = []}} = trained;
	const isUniversal = checkpoint.details.universal === true;
	const tracker = trackers.find(({file}) => file.endsWith('_universal') === isUniversal);
	return {
		...trained,
		source: path,
		names: namesOf(inventory),
		newSize: worldSize === savedSize ? undefined : worldSize,
		isUniversal,
		isTracked: tracker !== undefined && readTracker(join(dirname(path), tracker.file)).includes(basename(path)),
	};
}
