// Torchtune saves a model directory for each epoch, and one optimizer for the whole run, which each epoch replaces.
import {exists, isFile} from '../../storage/files.js';
import {basename, dirname, join} from '../../storage/location.js';
import {lookUp} from '../../formats/codecs/pickle/values.js';
import {readSavedState} from '../saved-state.js';
import {unlessDamaged} from '../../core/errors.js';
import type {Trainer} from '../trainer.js';

const stateName = 'recipe_state.pt';
// Its own and Meta's checkpointers write this one shard, with no index, and with their own names for the tensors.
const ownWeights = /^model-0{4}1-of-0{4}1\.bin$/;

const statePathOf = (save: string): string => join(dirname(save), 'recipe_state', stateName);

export const torchtune: Trainer = {
	name: 'torchtune',
	label: 'torchtune',
	saveName: /^epoch_(?<numbered>\d+)$/,
	sharesNames: true,
	signature: /^(?:original_repo_id\.json|recipe_state\.pt)$/,
	recognises: ({path, names}) => /^epoch_\d+$/.test(basename(path))
		&& (names.includes('adapter_model.pt') || isFile(statePathOf(path))),
	weightsFile: ownWeights,
	hasOwnNames: ({weightsFile = ''}) => ownWeights.test(weightsFile),
	files: [
		[ownWeights, 'weights'],
		[/^adapter_model\.(?:pt|bin|safetensors)$/, 'weights'],
		[/^recipe_state\.pt$/, 'optimizer'],
		[/^original_repo_id\.json$/, 'trainer-state'],
		// It copies the base model's small files into every save.
		[/^params\.json$/, 'config'],
		[/^(?:README\.md|USE_POLICY\.md|LICENSE(?:\.txt|\.md)?|NOTICE|checklist\.chk)$/, 'module'],
	],
	folders: [[/^original$/, 'config']],
	sharedFile: {pathOf: statePathOf, role: 'optimizer', isOf: isStateOf},
	resume: ({path}) => ({flags: ['resume_from_checkpoint=True', `checkpointer.checkpoint_dir=${path}`]}),
};

/** The state is that of the newest epoch, or of the one before: the run's last epoch writes none. */
function isStateOf(save: string, file: string): boolean {
	const epoch = Number(/^epoch_(\d+)$/.exec(basename(save))?.[1]);
	const hasLater = (distance: number): boolean => exists(join(dirname(save), `epoch_${epoch + distance}`));
	if (Number.isNaN(epoch) || hasLater(2)) {
		return false;
	}

	const state = unlessDamaged(() => readSavedState(file));
	return state ? lookUp(state.root, 'epochs_run') === epoch + 1 : !hasLater(1);
}
