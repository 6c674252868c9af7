// Whether PEFT could load an adapter, as far as its own shapes and its config show. That takes no base model.
import type {Tensor} from '../core/checkpoint.js';
import {type Problem, corrupt, unlessDamaged} from '../core/errors.js';
import {formatShape} from '../core/text.js';
import {asRecord, readJson} from '../formats/codecs/json.js';
import type {OpenCheckpoint} from '../formats/format.js';
import {isDirectory} from '../storage/files.js';
import {join} from '../storage/location.js';

const factorName = /^(.*\.lora_(?:embedding_)?)([AB])((?:\.[^.]+)*)$/;

export function misfitFactors({path, weights, weightsFile = '', sideFiles, problems}: OpenCheckpoint): Problem[] {
	const configFile = sideFiles.find(({name}) => name === 'adapter_config.json');
	const config = asRecord(configFile && unlessDamaged(() => readJson(configFile.path)));
	if (config['peft_type'] !== 'LORA' || problems.length > 0) {
		return [];
	}

	const byName = new Map(weights.map(tensor => [tensor.name, tensor]));
	for (const tensor of weights) {
		const [, module, letter, suffix = ''] = factorName.exec(tensor.name) ?? [];
		const partnerName = `${module}${letter === 'A' ? 'B' : 'A'}${suffix}`;
		// Only B may have a bias. Tensors of shape [0] are reported as not gathered.
		const fault = module === undefined || tensor.shape.length < 2
			? undefined
			: findFault(tensor, byName.get(partnerName), {isA: letter === 'A', config});
		if (fault !== undefined) {
			const statement = `has ${tensor.name} as ${formatShape(tensor.shape)}, but ${fault}. PEFT cannot load it. `
				+ 'It may have been saved by one rank without being gathered.';
			return [corrupt(isDirectory(path) ? join(path, weightsFile) : path, statement, tensor.name).problem];
		}
	}

	return [];
}

function findFault(
	{name, shape}: Tensor,
	partner: Tensor | undefined,
	{isA, config}: {isA: boolean; config: Record<string, unknown>},
): string | undefined {
	if (!partner) {
		return `not its ${isA ? 'B' : 'A'} factor`;
	}

	const rank = shape[0]!;
	// A grouped convolution's B has only its group's share of the rank.
	if (isA && shape.length === 2 && partner.shape[1] !== rank) {
		return `its B factor is ${formatShape(partner.shape)}`;
	}

	// A parameter with a matrix for each expert has a multiple of the rank.
	const hasExperts = Array.isArray(config['target_parameters']) && config['target_parameters'].length > 0;
	const ranks = [config['r'], ...Object.values(asRecord(config['rank_pattern']))]
		.filter(each => typeof each === 'number');
	const fits = ranks.some(each => hasExperts ? rank % each === 0 : rank === each);
	// A whole PEFT model may hold other adapters, by name, whose configs are elsewhere.
	const isDefault = /_[AB](?:\.default)?(?:\.weight)?$/.test(name);
	return isA && isDefault && ranks.length > 0 && !fits ? `adapter_config.json gives the rank ${ranks[0]}` : undefined;
}
