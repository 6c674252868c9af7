import {unlessDamaged} from '../../core/errors.js';
import {attribute, lookUp} from '../../formats/codecs/pickle/values.js';
import {join} from '../../storage/location.js';
import {readSavedState} from '../saved-state.js';
import {extendTrainer} from './transformers.js';

/** With PEFT, its reference model is a second adapter in `ref/`, which the Trainer's rules know. */
export const trl = extendTrainer({
	name: 'trl',
	label: 'TRL',
	argumentsClass: String.raw`trl\.`,
	signature: /^(?:(?:entropy_ctrl|rollout)_state\.json|ref\/adapter_config\.json)$/,
	files: [[/^(?:entropy_ctrl|rollout)_state\.json$/, 'trainer-state']],
});

/** The bits to which bitsandbytes cut the model. A save records them only if TRL itself loaded it. */
export function quantisedLoadOf(save: string): number | undefined {
	const settings = unlessDamaged(() => readSavedState(join(save, 'training_args.bin')))?.root;
	const loading = attribute(settings, 'model_init_kwargs');
	const config = lookUp(loading, 'quantization_config');
	return [4, 8].find(bits => [
		attribute(config, `_load_in_${bits}bit`),
		lookUp(config, `load_in_${bits}bit`),
		lookUp(loading, `load_in_${bits}bit`),
	].includes(true));
}
