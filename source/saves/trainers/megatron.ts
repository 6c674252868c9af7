import {dirname, join} from '../../storage/location.js';
import type {TrackerRule, Trainer} from '../trainer.js';
import {digitsOf, hyperparametersIn} from '../records.js';
import {asNumber, attribute, lookUp} from '../../formats/codecs/pickle/values.js';
import {readSavedState} from '../saved-state.js';

export const iterationTracker: TrackerRule = {
	file: 'latest_checkpointed_iteration.txt',
	saveNames: text => [`global_step_${text}`, `iter_${text.padStart(7, '0')}`, text],
};

const changingArgument = /^(?:consumed_|skipped_|curr_|num_floating_point|(?:iteration|save|load)$)/;

export const megatron: Trainer = {
	name: 'megatron',
	label: 'Megatron',
	saveName: /^iter_(?<step>\d{7,})$/,
	signature: /^(?:release\/|iter_\d+\/)?(?:common\.pt|run_config\.yaml)$/,
	files: [
		[/^(?:common\.pt|metadata\.json)$/, 'trainer-state'],
		[/^(?:(?:modelopt_)?run_config\.yaml|(?:latest_)?train_state\.pt)$/, 'trainer-state'],
	],
	opaqueFolders: [[/^tokenizer$/, 'tokenizer']],
	lastFile: {name: 'metadata.json', when: /\.distcp$/},
	trackers: [iterationTracker],
	readRecord(save) {
		const settings = lookUp(readSavedState(join(save, 'common.pt'))?.root, 'args');
		// The arguments also count what training has consumed so far.
		const members = Object.entries(hyperparametersIn(settings)).filter(([name]) => !changingArgument.test(name));
		const plannedSteps = asNumber(attribute(settings, 'train_iters'));
		return {metrics: {}, keeps: [], plannedSteps, hyperparameters: Object.fromEntries(members)};
	},
	resume: save => `Start Megatron with --load ${dirname(save)} --ckpt-step ${digitsOf(save)}.`,
};
