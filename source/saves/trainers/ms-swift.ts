import {extendTrainer} from './transformers.js';

export const msSwift = extendTrainer({
	name: 'ms-swift',
	label: 'ms-swift',
	argumentsClass: String.raw`swift\.`,
	// Any script may keep an args.json, so that one counts only with swift's keys in it.
	recognises: ({names, headOf}) => names.includes('trainer_state.json') && (names.includes('additional_config.json')
		|| /"(?:swift_version|tuner_type|tuner_backend|train_type|template)"/.test(headOf('args.json'))),
	files: [
		// `swift infer` reads these along with the weights.
		[/^(?:args|additional_config|configuration)\.json$/, 'config'],
		[/^vit\.safetensors$/, 'module'],
		// It moves the last evaluation's predictions into the save.
		[/^predict\.jsonl$/, 'trainer-state'],
	],
});
