// The demo's files, to try commands on: its sweep, the base model that the runs began from, and a LoRA of that base.
import {UserError} from '../../core/errors.js';
import {exists, makeDirectory, writeFile} from '../../storage/files.js';
import {join} from '../../storage/location.js';
import {writeFinishedRuns} from './finished-runs.js';
import {DemoModel, llamaConfig, serializeWeights} from './model.js';
import {DemoTrainer} from './trainer.js';

const rank = 8;
const endToken = '<|endoftext|>';

export async function writeDemoFiles(directory: string): Promise<void> {
	if (exists(directory)) {
		const message = `${directory} exists. The demo's files go into a new directory.`;
		throw new UserError('destination-exists', message, {path: directory});
	}

	const model = new DemoModel();
	writeFolder(join(directory, 'base'), {
		'config.json': JSON.stringify({...llamaConfig, eos_token_id: llamaConfig.vocab_size - 1}),
		'model.safetensors': serializeWeights(model.weights, 0, 1),
		'tokenizer.json': JSON.stringify(byteLevelTokenizer()),
		'tokenizer_config.json': JSON.stringify({tokenizer_class: 'PreTrainedTokenizerFast', eos_token: endToken}),
	});
	writeAdapter(join(directory, 'adapter'), model);
	writeFinishedRuns(join(directory, 'sweep'));
	await new DemoTrainer(join(directory, 'sweep', 'lr3e-4')).begin();
}

function writeFolder(directory: string, files: Record<string, string | Uint8Array>): void {
	makeDirectory(directory);
	for (const [name, content] of Object.entries(files)) {
		writeFile(join(directory, name), content);
	}
}

function writeAdapter(directory: string, model: DemoModel): void {
	const {hidden_size: hidden} = llamaConfig;
	const factors = model.weights.filter(({name}) => /[qv]_proj/.test(name)).flatMap(({name}) =>
		Object.entries({lora_A: [rank, hidden], lora_B: [hidden, rank]}).map(([factor, shape]) => ({
			name: `base_model.model.${name.replace(/weight$/, factor)}.weight`,
			shape,
			values: Float32Array.from({length: rank * hidden}, () => 0.1 * model.noise()),
		})));
	writeFolder(directory, {
		'adapter_config.json': JSON.stringify({
			peft_type: 'LORA',
			task_type: 'CAUSAL_LM',
			base_model_name_or_path: 'base',
			r: rank,
			lora_alpha: 2 * rank,
			target_modules: ['q_proj', 'v_proj'],
		}),
		'adapter_model.safetensors': serializeWeights(factors, 0, 1),
	});
}

/** A BPE in GPT-2's style, whose tokens are the bytes, pairs of letters, and the end token. */
function byteLevelTokenizer(): unknown {
	// A byte that is not a visible character is spelt with one from U+0100 on.
	let substitute = 0x1_00;
	const bytes = Array.from({length: 256}, (_, byte) => String.fromCodePoint(byte))
		.map(character => /[!-~¡-¬®-ÿ]/.test(character) ? character : String.fromCodePoint(substitute++));
	const letters = bytes.filter(character => /[a-z]/i.test(character));
	const merges = letters.flatMap(first => letters.map(second => [first, second]))
		.slice(0, llamaConfig.vocab_size - bytes.length - 1);
	const tokens = [...bytes, ...merges.map(pair => pair.join(''))];
	const byteLevel = {type: 'ByteLevel', add_prefix_space: false, trim_offsets: true, use_regex: true};
	const matching = {single_word: false, lstrip: false, rstrip: false, normalized: false};
	return {
		version: '1.0',
		added_tokens: [{id: tokens.length, content: endToken, special: true, ...matching}],
		pre_tokenizer: byteLevel,
		decoder: byteLevel,
		model: {type: 'BPE', vocab: Object.fromEntries(tokens.map((token, id) => [token, id])), merges},
	};
}
