// Reads the model's settings from run_config.yaml, which Megatron-Bridge and Megatron-LM 0.21 save.
import {parse} from 'yaml';
import {corrupt, messageOf} from '../../../core/errors.js';
import {asRecord, readText} from '../../../formats/codecs/json.js';

export function runConfigSettings(file: string): Record<string, unknown> {
	const {model, tokenizer} = asRecord(parseYaml(readText(file), file));
	// Megatron-LM keeps most settings under `transformer`. Megatron-Bridge keeps them all in `model`.
	const {transformer, vocab_size: modelRows, ...outer} = asRecord(model);
	const settings = {...asRecord(transformer), ...outer};
	if (settings['num_layers'] === undefined) {
		throw corrupt(file, 'does not describe a model: it has no num_layers.');
	}

	const {vocab_size: tokens, tokenizer_type: tokenizerType, null_tokenizer_eod_id: endToken} = asRecord(tokenizer);
	const isPadded = transformer !== undefined && outer['should_pad_vocab'] !== true;
	const activation = settings['activation_func'];
	const functionName = asRecord(activation)['_target_'] ?? activation;
	return {
		...settings,
		activation_func: typeof functionName === 'string' ? functionName.split('.').at(-1) : undefined,
		model_vocab_size: (isPadded ? undefined : modelRows) ?? undefined,
		vocab_size: tokens ?? undefined,
		tokenizer_type: tokenizerType,
		null_tokenizer_eod_id: endToken,
	};
}

function parseYaml(text: string, file: string): unknown {
	try {
		// A repeated key takes its last value, as in PyYAML.
		return parse(text, {logLevel: 'error', uniqueKeys: false});
	} catch (error) {
		throw corrupt(file, `is not valid YAML: ${messageOf(error).split('\n')[0]}`);
	}
}
