import {extendTrainer} from './transformers.js';

export const axolotl = extendTrainer({
	name: 'axolotl',
	label: 'axolotl',
	argumentsClass: String.raw`axolotl\.`,
	signature: /^(?:tokens_state|balanced_sampler)\.json$/,
	files: [[/^tokens_state\.json$/, 'trainer-state'], [/^balanced_sampler\.json$/, 'dataloader']],
	wordsFor(setting, value) {
		const name = setting === 'per_device_train_batch_size' ? 'micro_batch_size' : setting;
		const flag = name.replaceAll('_', '-');
		// Its switches take no value.
		return value === 'False' ? [`--no-${flag}`] : [`--${flag}`, value];
	},
});
