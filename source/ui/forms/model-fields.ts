import {type WriterName, writers} from '../../models/writers/index.js';
import type {Save} from '../../runs/save.js';
import type {ModelRequest} from '../../watch/jobs/command-line.js';
import {useHeldInput} from '../hooks/input.js';
import {useInspection} from '../hooks/loading.js';
import type {Inspection} from '../results.js';
import {type FieldChoice, type FormField, fieldsOf, useChoiceField, useTextField} from './fields.js';
import type {Preview} from './preview.js';

export const floatDtypes = ['bfloat16', 'float16', 'float32'].map(name => ({label: name, value: name}));

const formats = Object.entries(writers).map(([name, {description}]) =>
	({label: name, value: name === 'hf' ? undefined : name, hint: `Writes ${description}.`}));

type ModelFields = {
	/** Which fields there are depends on the checkpoint's metadata, and until that is read there is no request. */
	request: ModelRequest | undefined;
	/** One more field appears if the command's refusal asks for it. */
	fieldsGiven: (preview: Preview) => FormField[];
	/** For the name of the output. */
	suffix: string;
};

/** The fields that say what kind of model an export or an average writes. */
export function useModelFields(save: Save, initialFormat: WriterName = 'hf'): ModelFields {
	const {result: inspection, error} = useInspection(save);
	// If the metadata cannot be read, the command's own refusal says why.
	const isKnown = inspection !== undefined || error !== undefined;
	useHeldInput(!isKnown);

	const adapter = useAdapterFields(inspection?.adapter);
	const format = useChoiceField('Format', formats, formats.findIndex(({label}) => label === initialFormat));
	const names = useChoiceField('Names', namesFor(inspection));
	const config = useTextField('Config from', {
		kind: 'path',
		placeholder: inspection?.trainer ? `needed to convert from ${inspection.trainer}` : 'the checkpoint',
		hint: 'A directory with config.json and tokenizer, or a cached Hugging Face id.',
	});
	const prefix = useTextField('Strip prefix', {hint: 'What the training module put before the model\'s own names.'});

	const hasNames = format.value !== 'dcp';
	const takesConfig = hasNames && names.value !== 'derived';
	const request = {
		...adapter.request,
		to: format.value,
		raw: hasNames && names.value === 'raw',
		deriveConfig: hasNames && names.value === 'derived',
		config: takesConfig && config.value !== '' ? config.value : undefined,
		stripPrefix: prefix.value || undefined,
	};
	const suffixes = [adapter.request.mergeLora && 'merged', format.value].filter(Boolean);

	return {
		request: isKnown ? request : undefined,
		fieldsGiven({refusalCode}) {
			const asksForPrefix = refusalCode === 'ambiguous-prefix' || prefix.value !== '';
			const namingFields = fieldsOf(hasNames && names, takesConfig && config, asksForPrefix && prefix);
			return [...adapter.fields, format, ...namingFields];
		},
		suffix: suffixes.map(suffix => `-${suffix}`).join(''),
	};
}

function namesFor(inspection: Inspection | undefined): Array<FieldChoice<'transformers' | 'derived' | 'raw'>> {
	const choices: ReturnType<typeof namesFor> = [
		{label: 'transformers', value: 'transformers', hint: 'The names and layout that save_pretrained writes.'},
		{label: 'raw', value: 'raw', hint: 'Every weight under its own name.'},
	];
	if (inspection?.trainer === 'megatron') {
		const hint = 'Those of transformers, with a config.json from Megatron\'s arguments.';
		choices.splice(1, 0, {label: 'derive config', value: 'derived', hint});
	}

	return choices;
}

function useAdapterFields(adapter: Inspection['adapter']): {fields: FormField[]; request: ModelRequest} {
	const action = useChoiceField('Adapter', [
		{label: 'as saved', value: 'keep', hint: 'It holds a LoRA adapter. Merge it to get a model to serve.'},
		{label: 'merge', value: 'merge', hint: 'Writes the base model with the adapter added to its weights.'},
		{label: 'adapter only', value: 'extract', hint: 'Writes only the adapter, as a directory that peft loads.'},
	]);
	const base = useTextField('Base model', {
		kind: 'path',
		placeholder: adapter?.holds_base ? 'in the checkpoint' : adapter?.base ?? 'not recorded',
		hint: 'A directory, or an id in the Hugging Face cache. Nothing is downloaded.',
	});
	const alpha = useTextField('LoRA alpha', {kind: 'number', hint: 'The checkpoint does not record its lora_alpha.'});
	if (!adapter) {
		return {fields: [], request: {}};
	}

	const isMerge = action.value === 'merge';
	const needsAlpha = action.value !== 'keep' && adapter.alpha === null;
	return {
		fields: fieldsOf(action, isMerge && base, needsAlpha && alpha),
		request: {
			mergeLora: isMerge,
			adapterOnly: action.value === 'extract',
			base: isMerge && base.value !== '' ? base.value : undefined,
			loraAlpha: needsAlpha && alpha.value !== '' ? alpha.value : undefined,
		},
	};
}
