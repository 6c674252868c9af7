// Whether the mean or the merge of these inputs would be a model at all.
import {isDeepStrictEqual} from 'node:util';
import {type AllowOptions, refuseUnlessAllowed} from '../../core/allow.js';
import {UserError} from '../../core/errors.js';
import {mention} from '../../core/mentions.js';
import {listSome} from '../../core/text.js';
import {isRecord} from '../../formats/codecs/json.js';
import type {OpenCheckpoint} from '../../formats/format.js';
import {realPath} from '../../storage/files.js';
import type {SavedModel} from '../model.js';

/** Inputs are the same if they read the same files, as `last` and the save that it links to do. */
export function checkDistinct(inputs: OpenCheckpoint[], sources: string[], options: AllowOptions): string[] {
	const identities = inputs.map(({fileTable}) =>
		fileTable.files.map(({path}) => realPath(path)).toSorted().join('\0'));
	const repeat = identities.findIndex((identity, index) => identities.indexOf(identity) < index);
	if (repeat === -1) {
		return [];
	}

	const paths = [sources[identities.indexOf(identities[repeat]!)]!, sources[repeat]!];
	const fact = paths[0] === paths[1]
		? `${paths[0]} is given twice`
		: `${paths.join(' and ')} are the same checkpoint`;
	const message = `${fact}. Name it once. To count it more, give it a larger number in ${mention('weights')}.`;
	return [refuseUnlessAllowed(new UserError('duplicate-input', message, {paths}), options)];
}

/** Only a family that ckptop knows is judged, since another's config may hold anything. */
export function checkSameFunction(models: SavedModel[], sources: string[], options: AllowOptions): string[] {
	const known = models.flatMap(({config, family}, index) =>
		config && family ? [{path: sources[index]!, settings: computingSettings(config.values)}] : []);
	return known.slice(1).flatMap(other => {
		const first = known[0]!;
		// A setting that only one has was most likely added, or dropped, by another release of transformers.
		const keys = [...first.settings.keys()].filter(key =>
			other.settings.has(key) && !isDeepStrictEqual(first.settings.get(key), other.settings.get(key)));
		if (keys.length === 0) {
			return [];
		}

		const differences = keys.map(key =>
			`${key} (${[first, other].map(({settings}) => JSON.stringify(settings.get(key))).join(' and ')})`);
		const message = `${first.path} and ${other.path} compute differently: their configs differ in `
			+ `${listSome(differences)}. The result has only one config.`;
		const refusal = new UserError('configs-differ', message, {paths: [first.path, other.path], settings: keys});
		return [refuseUnlessAllowed(refusal, options)];
	});
}

const leavesOutputsAlone = new RegExp([
	// Where the model came from, and how it is loaded and run.
	'^_|version$|dtype$|^(?:architectures|auto_map|name_or_path|label2id|quantization_config)$',
	'^(?:use_cache|return_dict|torchscript|gradient_checkpointing|pretraining_tp)$',
	'^unsloth|implementation$|^output_(?:attentions|hidden|router)',
	// What matters only in training.
	'drop|^init(?:ializer)?_|loss|jitter|^(?:problem_type|finetuning_task)$',
	// What matters only to generate().
	'^(?:forced_)?(?:bos|eos|pad)_token_id$|suppress_tokens$|^(?:m(?:ax|in)_length|task_specific_params)$',
	'^(?:do_sample|temperature|top_p|num_beams|repetition_penalty)$',
	// What the tensors show.
	'^(?:vocab_size|tie_word_embeddings)$',
].join('|'));

/** The settings that decide what the model computes, by their paths, in one form for transformers 4 and 5. */
function computingSettings(section: Record<string, unknown>, prefix = ''): Map<string, unknown> {
	const {rope_scaling: scaling, rope_parameters: parameters, ...others} = section;
	const {type, ...rope} = [parameters, scaling].find(each => isRecord(each)) ?? {};
	const ropeType = rope['rope_type'] ?? type ?? 'default';
	const values: Record<string, unknown> = {...others, ...rope, rope_type: ropeType};
	const unused = new Set([
		// Only a scaled RoPE depends on the length, and learnt positions show theirs in a shape.
		ropeType === 'default' && 'max_position_embeddings',
		...values['use_sliding_window'] === false ? ['sliding_window', 'max_window_layers'] : [],
	]);
	return new Map(Object.entries(values)
		.filter(([key]) => !leavesOutputsAlone.test(key) && !unused.has(key))
		.flatMap(([key, value]) =>
			isRecord(value) ? [...computingSettings(value, `${prefix}${key}.`)] : [[prefix + key, value] as const]));
}
