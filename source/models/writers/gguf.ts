import {join as joinWords} from 'shlex';
import {UserError} from '../../core/errors.js';
import {type Expression, isStored, isView, named} from '../../core/expression.js';
import {mention} from '../../core/mentions.js';
import {plural} from '../../core/text.js';
import {ggufOutput, string, u32} from '../../formats/gguf/write.js';
import {capabilitiesOf} from '../../storage/back-ends.js';
import {ggufFamilyOf} from '../gguf/families.js';
import {hyperparametersOf} from '../gguf/hyperparameters.js';
import {encodeWeights, mixes} from '../gguf/mixes.js';
import {readModelSettings} from '../gguf/settings.js';
import {tokenizerOf} from '../gguf/tokenizer.js';
import {arrangeWeights, isVisionTensor} from '../gguf/weights.js';
import {type LoadInstructions, type WriteRequest, type WrittenFiles, requireConfig} from './writer.js';

export default function writeGguf(request: WriteRequest): WrittenFiles {
	const {model, library, fileName, dtype, quantize} = request;
	if (library.isAdapter) {
		const message = `GGUF holds a whole model, but the source is an adapter. ${mention('mergeLora')} merges it.`;
		throw new UserError('unmerged-adapter', message);
	}

	const config = requireConfig(model, 'gguf');
	const family = ggufFamilyOf(config);
	const {architecture} = family;
	const settings = readModelSettings(config, family.defaults);
	const hyperparameters = hyperparametersOf(family, settings);
	const sources = dtype === undefined ? model.tensors : model.tensors.map(tensor => withNormsUncast(tensor));
	const weights = arrangeWeights(sources, family, settings);
	const {tensors, fileType} = encodeWeights(weights, {mix: mixes[quantize ?? ''], architecture, settings});
	const rows = weights[0]!.shape[0]!;
	const tokenizer = tokenizerOf(model, rows, request);
	const metadata = {
		'general.architecture': string(architecture),
		'general.type': string('model'),
		'general.file_type': u32(fileType),
		'general.quantization_version': u32(2),
		[`${architecture}.vocab_size`]: u32(rows),
		...hyperparameters.metadata,
		...tokenizer.metadata,
	};
	const all = [...hyperparameters.tensors, ...tensors];
	const vision = model.tensors.filter(tensor => isVisionTensor(tensor)).length;
	const visionLines = vision > 0 ? [`Left out the ${plural(vision, 'tensor')} for images: it is a text model.`] : [];
	return {
		outputs: [ggufOutput(fileName!, metadata, all)],
		tensors: all.length,
		warnings: [...hyperparameters.warnings, ...tokenizer.warnings],
		lines: [...visionLines, ...hyperparameters.lines, ...tokenizer.lines],
		instructions: instructionsFor(request, tokenizer.hasTemplate, hyperparameters.exactContext),
	};
}

/** Vectors and routers are stored in float32, so a cast on the way would only lose digits. */
function withNormsUncast(tensor: Expression): Expression {
	const staysFloat32 = tensor.shape.length === 1 || /[._]gate\.weight$/.test(tensor.name);
	const isCast = !isStored(tensor) && !isView(tensor) && tensor.operation === 'cast';
	return staysFloat32 && isCast ? named(tensor.inputs[0]!, tensor.name) : tensor;
}

function instructionsFor(
	{destination, fileName}: WriteRequest,
	isForChat: boolean,
	context: number | undefined,
): LoadInstructions {
	const {isRemote} = capabilitiesOf(destination);
	const file = isRemote ? `./${fileName}` : destination;
	// Ollama takes few characters in a name.
	const stem = fileName!.replace(/\.gguf$/i, '').toLowerCase();
	const name = stem.replaceAll(/[^\w.-]+/g, '-').replace(/^\W+/, '') || 'model';
	const modelfile = `${name}.Modelfile`;
	const flags = ['-m', file, ...context === undefined ? [] : ['-c', String(context)]];
	const llama = isForChat ? ['llama-cli', ...flags] : ['llama-completion', ...flags, '-p', 'Once upon a time'];
	const ollama = [
		`${joinWords(['echo', `FROM ${file}`])} > ${modelfile}`,
		...context === undefined ? [] : [`echo 'PARAMETER num_ctx ${context}' >> ${modelfile}`],
		`ollama create ${name} -f ${modelfile}`,
		`ollama run ${name}`,
	];
	return {
		heading: `${isRemote ? 'Download it, and run' : 'Run'} it with llama.cpp, or with Ollama:`,
		commands: [joinWords(llama), ollama.join(' && ')],
	};
}
