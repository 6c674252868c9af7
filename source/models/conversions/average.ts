import {torchNames} from '../../core/dtypes.js';
import {UserError} from '../../core/errors.js';
import type {Control} from '../../engine/control.js';
import {weightedSum} from '../../engine/operations/weighted-sum.js';
import {textOutput} from '../../engine/plan.js';
import type {OpenCheckpoint} from '../../formats/format.js';
import {type AdapterMeanOptions, averageAdapters} from '../lora/average.js';
import {type InputOptions, mapInputs} from '../mapping/map-inputs.js';
import {commonestFloat} from '../precision.js';
import {adapterWarnings} from '../weight-warnings.js';
import {libraryOf} from '../writers/libraries.js';
import {type ExportDetails, type WriteModelOptions, writeModel} from '../writers/write-model.js';
import {checkDistinct, checkSameFunction} from './average-inputs.js';
import {withCommonTokenizer} from './average-tokenizer.js';
import {type Weighting, averageWeights} from './average-weights.js';
import {
	type Combine, type ResultDtype, combineModels, combineModules, filesWithoutModules, withConfigDtype,
} from './combine.js';
import type {Conversion} from './conversion.js';

const provenanceName = 'avg_provenance.json';

export type AverageOptions = InputOptions & WriteModelOptions & Weighting & AdapterMeanOptions & {
	dtype?: ResultDtype;
	/** The inputs as users named them. */
	sources: string[];
};

/** `method` is `weights` if they were given. */
export type AverageDetails = ExportDetails & {method: string; weights: number[]; source_checkpoints: string[]};

export async function prepareAverage(
	inputs: OpenCheckpoint[],
	options: AverageOptions,
	control: Control,
): Promise<Conversion<AverageDetails>> {
	if (inputs.length < 2) {
		const found = inputs.length === 1 ? 'is only one' : 'are none';
		const message = `An average needs at least two checkpoints, but there ${found}.`;
		throw new UserError('too-few-checkpoints', message, {found: inputs.length, needed: 2});
	}

	const weights = averageWeights(inputs.length, options);
	const {dtype, sources} = options;
	const repeats = checkDistinct(inputs, sources, options);
	const models = await mapInputs(inputs, options, control);
	// Equal weights take the plain mean's exact path: a sum in float32, then one division.
	const factors = weights.every(weight => weight === weights[0]) ? undefined : weights;
	const combine: Combine = (tensors, dtype) => weightedSum(tensors, {weights: factors, dtype});
	const {tensors, uncast} = combineModels(models, inputs.map(({path}) => path), {dtype, combine});
	const differences = checkSameFunction(models, sources, options);
	const first = withCommonTokenizer(models, sources, options);
	const files = filesWithoutModules(first);
	const mean = averageAdapters({checkpoints: inputs, models, weights}, {tensors, files}, options);
	const modules = combineModules(models, {dtype, combine});

	const method = options.weights ? 'weights' : options.method ?? 'uniform';
	const provenance = {
		type: 'checkpoint_average',
		version: 1,
		source_checkpoints: sources,
		source_steps: inputs.map(input => input.step ?? null),
		num_checkpoints: inputs.length,
		output_dtype: dtype === 'same' ? 'same' : torchNames[dtype ?? commonestFloat(tensors) ?? 'F32'],
		method,
		weights,
	};
	// Where the result is an adapter, nobody takes it for a whole model.
	const {isAdapter} = libraryOf(first, inputs[0]!);
	const needless = new Set(isAdapter ? inputs.flatMap(input => adapterWarnings(input.weights)) : []);
	const inputWarnings = models.with(0, first).flatMap(each => each.warnings).filter(each => !needless.has(each));
	const model = withConfigDtype({
		...first,
		...mean,
		warnings: [...inputWarnings, ...repeats, ...differences, ...mean.warnings],
		details: {...first.details, uncast},
	});
	const extraOutputs = [...modules, textOutput(provenanceName, `${JSON.stringify(provenance, undefined, 2)}\n`)];
	const bases = new Set(models.flatMap(({base}) => base ?? []));
	const finished = {model, inputs: [...inputs, ...bases], extraOutputs, isComputed: true};
	const conversion = await writeModel(finished, options);
	return {...conversion, details: {...conversion.details, method, weights, source_checkpoints: sources}};
}
