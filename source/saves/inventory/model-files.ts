// The files in one directory that a library reads along with the weights: configs, tokenizers, code and modules.
import {unlessDamaged} from '../../core/errors.js';
import {asRecord, readJson, readText} from '../../formats/codecs/json.js';
import {join} from '../../storage/location.js';
import type {FileRole, FileRule} from '../../formats/roles.js';

const configNames = [
	'config.json',
	'generation_config.json',
	'adapter_config.json',
	'quantize_config.json',
	'quantization_config.json',
	'hf_quant_config.json',
	'model_index.json',
	'scheduler_config.json',
	'modules.json',
	'sentence_bert_config.json',
	'config_sentence_transformers.json',
];

// What the tokenizers and processors of transformers save, and those that well-known models bring as custom code.
const tokenizerNames = `
	tokenizer.json tokenizer_config.json special_tokens_map.json added_tokens.json
	chat_template.json chat_template.jinja
	vocab.json vocab.txt merges.txt bpe.codes dict.txt normalizer.json emoji.json entity_vocab.json byte_maps.json
	target_vocab.json vocab-src.json vocab-tgt.json word_pronunciation.json word_shape.json prophetnet.tokenizer
	tokenizer.model tokenizer.model.v3 tokenizer.model.v7 spiece.model spm.model spm_char.model sentencepiece.model
	sentencepiece.bpe.model source.spm target.spm tekken.json tiktoken.model qwen.tiktoken cl100k_base.tiktoken
	preprocessor_config.json processor_config.json video_preprocessor_config.json audio_tokenizer_config.json
`.trim().split(/\s+/);

const rolesByName = new Map<string, FileRole>([
	...configNames.map(name => [name, 'config'] as const),
	...tokenizerNames.map(name => [name, 'tokenizer'] as const),
]);

export const chatTemplates: FileRule = [/^additional_chat_templates\/[^/]+\.jinja$/, 'tokenizer'];

/** The role of a config or a tokenizer's file, which its name alone gives. */
export function roleOfModelFile(name: string): FileRole | undefined {
	return rolesByName.get(name) ?? (/\.(?:tiktoken|spm)$/.test(name) ? 'tokenizer' : undefined);
}

export type ModelFiles = {
	roles: Map<string, FileRole>;
	/** Folders that hold a further model or tokenizer, and the role of what is known in each. */
	folders: Map<string, FileRole>;
};

export function findModelFiles(directory: string, names: string[]): ModelFiles {
	const read = (name: string) => names.includes(name) && unlessDamaged(() => readJson(join(directory, name)));
	const roles = new Map(names.filter(name => roleOfModelFile(name)).map(name => [name, roleOfModelFile(name)!]));
	if (names.some(name => name.endsWith('.py'))) {
		const configs = names.filter(name => rolesByName.has(name) && name.endsWith('config.json'));
		for (const name of customCode(directory, names, configs.map(config => read(config)))) {
			roles.set(name, 'code');
		}
	}

	// PEFT and sentence-transformers write a model card with every save. Elsewhere a readme is somebody's own work.
	if (names.includes('adapter_config.json') || names.includes('modules.json')) {
		roles.set('README.md', 'module');
	}

	const modules = read('modules.json');
	const moduleFolders = (Array.isArray(modules) ? modules : []).map(module => String(asRecord(module)['path']));
	const pipelineFolders = Object.keys(asRecord(read('model_index.json')));
	const tokenizerFolders = names.filter(name => /^(?:qformer|char|bpe|wp|decoder|protein)_tokenizer$/.test(name));
	const folders = new Map<string, FileRole>([
		...[...moduleFolders, ...pipelineFolders].map(name => [name, 'module'] as const),
		...tokenizerFolders.map(name => [name, 'tokenizer'] as const),
	]);
	return {roles, folders};
}

/** The Python files that the configs name in their `auto_map`, and those that they import in turn. */
function customCode(directory: string, names: string[], configs: unknown[]): Set<string> {
	// A reference reads `modeling_x.Model`, or `owner/repository--modeling_x.Model`.
	const references = configs.flatMap(config => Object.values(asRecord(asRecord(config)['auto_map'])).flat());
	const found = new Set(references.map(reference => `${String(reference).replace(/^.*--/, '').split('.')[0]}.py`));
	for (const name of found) {
		const text = names.includes(name) ? unlessDamaged(() => readText(join(directory, name))) : undefined;
		for (const [, module, members] of text?.matchAll(/^[ \t]*from[ \t]+\.(\w*)[ \t]+import[ \t]+(.*)/gm) ?? []) {
			for (const imported of module ? [module] : members!.match(/\w+/g) ?? []) {
				found.add(`${imported}.py`);
			}
		}
	}

	return found;
}
