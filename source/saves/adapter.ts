// Whether PEFT could load an adapter, as far as its own shapes and its config show. That takes no base model.
import type {Tensor} from '../core/checkpoint.js';
import {type Problem, corrupt, unlessDamaged, incomplete} from '../core/errors.js';
import {formatShape, listSome} from '../core/text.js';
import {asRecord, readJson} from '../formats/codecs/json.js';
import type {OpenCheckpoint} from '../formats/format.js';
import {isDirectory, listDirectory} from '../storage/files.js';
import {join, dirname} from '../storage/location.js';
import {standardEntry} from '../formats/hf/files.js';
import type {Inventory} from './inventory.js';
import {openCheckpoint} from './open.js';

const factorName = /^(.*\.lora_(?:embedding_)?)([AB])((?:\.[^.]+)*)$/;

const configName = 'adapter_config.json';

/** The faults of a save's adapter, and of those in its folders, such as TRL's `ref/`. */
export function adapterProblems(main: OpenCheckpoint, {base, files}: Inventory): Problem[] {
	const has = (name: string): boolean => files.some(file => file.name === name);
	if (main.weightsFile?.startsWith('adapter_model.') && has('trainer_state.json') && !has(configName)) {
		return [incomplete(join(base, configName), 'is missing, so nothing says how to apply the adapter.').problem];
	}

	const folders = files.filter(({name, role}) => role === 'config' && /^[^/]+\/adapter_config\.json$/.test(name))
		.map(({path}) => dirname(path)).filter(folder => folder !== main.path);
	return [...misfitFactors(main), ...folders.flatMap(folder => {
		if (standardEntry(listDirectory(folder)) === undefined) {
			return incomplete(join(folder, 'adapter_model.safetensors'), 'is missing.').problem;
		}

		// Damage to its files is found with that of the save's other files.
		const adapter = unlessDamaged(() => openCheckpoint(folder));
		return adapter ? misfitFactors(adapter) : [];
	})];
}

/** A factor that the adapters of all the siblings have and this one lacks, where their configs are the same. */
export function missingFactors(save: Inventory, siblings: Inventory[]): Problem[] {
	const read = ({path, files}: Inventory) => {
		const config = files.find(({name}) => name === configName);
		return config && unlessDamaged(() => ({settings: settingsOf(config.path), checkpoint: openCheckpoint(path)}));
	};

	const own = read(save);
	const others = (own ? siblings : []).flatMap(sibling => read(sibling) ?? [])
		.filter(({settings, checkpoint}) => settings === own!.settings && checkpoint.problems.length === 0)
		.map(({checkpoint}) => new Set(checkpoint.weights.map(({name}) => name)));
	const names = new Set(own?.checkpoint.weights.map(({name}) => name));
	const missing = [...others[0] ?? []]
		.find(name => factorName.test(name) && !names.has(name) && others.every(other => other.has(name)));
	const file = join(save.path, own?.checkpoint.weightsFile ?? '');
	return missing ? [incomplete(file, `lacks ${missing}, which the run's other saves have.`, missing).problem] : [];
}

/** PEFT keeps its lists as sets, so their order changes from one start to the next. */
function settingsOf(file: string): string {
	const sorted = (_: string, value: unknown) => Array.isArray(value) ? value.map(String).toSorted() : value;
	return JSON.stringify(readJson(file), sorted);
}

function misfitFactors({path, weights, weightsFile = '', sideFiles, problems}: OpenCheckpoint): Problem[] {
	const configFile = sideFiles.find(({name}) => name === configName);
	const config = asRecord(configFile && unlessDamaged(() => readJson(configFile.path)));
	if (config['peft_type'] !== 'LORA' || problems.length > 0) {
		return [];
	}

	const file = isDirectory(path) ? join(path, weightsFile) : path;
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
			return [corrupt(file, statement, tensor.name).problem];
		}
	}

	const contradiction = findContradiction(weights.map(({name}) => name), config);
	return contradiction === undefined ? [] : [corrupt(file, contradiction).problem];
}

const stringsIn = (list: unknown): string[] => Array.isArray(list) ? list.map(String) : [];
const lastPart = (name: string): string => name.split('.').at(-1)!;
// PEFT adds every usual name of a task's head to `modules_to_save`, whichever the model has.
const usualHeads = new Set(['classifier', 'score', 'qa_outputs']);

/** What the config promises and the tensors do not hold. PEFT would leave such parts as they were initialised. */
function findContradiction(names: string[], config: Record<string, unknown>): string | undefined {
	const modules = names.flatMap(name => factorName.exec(name)?.[1]?.replace(/\.lora_\w*$/, '') ?? []);
	if (modules.length === 0) {
		return undefined;
	}

	// With `target_parameters`, the factors are named for the module around the parameter.
	const targets = stringsIn(config['target_parameters']).length > 0 ? [] : stringsIn(config['target_modules']);
	const isTargeted = (module: string): boolean => targets.some(target => lastPart(target) === lastPart(module));
	if (targets.length > 0 && !modules.some(module => isTargeted(module))) {
		return `adapts ${lastPart(modules[0]!)}, but ${configName} targets only ${listSome(targets)}.`;
	}

	if (config['use_dora'] === true && !names.some(name => name.includes('lora_magnitude_vector'))) {
		return `has no magnitude vectors, but ${configName} sets use_dora.`;
	}

	const saved = stringsIn(config['modules_to_save']);
	const isLost = saved.some(module => !usualHeads.has(module))
		&& !names.some(name => !factorName.test(name) && saved.some(module => name.includes(`${module}.`)));
	return isLost ? `has no tensor of ${listSome(saved)}, which ${configName} lists in modules_to_save.` : undefined;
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
