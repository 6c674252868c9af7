// What a writer does with the fit check: it takes the repairs, and refuses the misfits.
import {type AllowOptions, refuseUnlessAllowed} from '../../core/allow.js';
import {groupBy} from '../../core/collections.js';
import {UserError} from '../../core/errors.js';
import {mention} from '../../core/mentions.js';
import {unlessRefused} from '../../core/tolerate.js';
import type {OpenCheckpoint} from '../../formats/format.js';
import {standardEntry} from '../../formats/hf/files.js';
import {openCheckpoint, requireConvertible} from '../../saves/open.js';
import {isDirectory, namesIn} from '../../storage/files.js';
import {dirname} from '../../storage/location.js';
import {checkFit} from '../fit/check.js';
import type {Misfit} from '../fit/misfit.js';
import {tokenizerJsonOf} from '../fit/tokenizer.js';
import {countElements} from '../mapping/saved-form.js';
import {type SavedModel, withRepairs, withWarnings} from '../model.js';
import {hasAdapterTensors} from '../weight-warnings.js';
import type {Writer} from './writer.js';

type FitRequest = AllowOptions & {writer: Writer; raw?: boolean; config?: string; isOneFile: boolean};

export async function requireFit(planned: SavedModel, request: FitRequest): Promise<SavedModel> {
	const {writer: {names, isSelfContained = false}, raw = false, config} = request;
	const isWeightsOnly = request.isOneFile && !isSelfContained;
	const isWholeModel = isSelfContained || (names === 'base' && !raw && !isWeightsOnly);
	const {model, repairs, misfits} = await checkFit(isWeightsOnly ? {...planned, files: []} : planned, {
		mayHaveOtherNames: !isWholeModel,
		isConfigBorrowed: config !== undefined || planned.base !== undefined,
		isTokenizerBorrowed: hasTokenizerOf(planned, config) || hasTokenizerOf(planned, planned.base?.path),
		openBase: isWholeModel ? () => planned.base ?? baseIn(config) : undefined,
	});

	// Without a config beside them, only what is wrong with the weights themselves counts.
	const relevant = misfits.filter(({code, isIsolated}) => !isWeightsOnly || code === 'missing-weight' || isIsolated);
	const all = [...isWholeModel ? unmergedAdapter(model) : [], ...relevant];
	const warnings = [...groupBy(all, ({code}) => code)].map(([code, alike]) => {
		const message = alike.slice(0, 3).map(misfit => misfit.message).join('\n');
		return refuseUnlessAllowed(new UserError(code, message, {tensor: alike[0]!.tensor}), request);
	});

	const restored = model.tensors.slice(planned.tensors.length);
	return {
		...withRepairs(withWarnings(model, warnings), isWeightsOnly ? [] : repairs),
		shardGroups: [...model.shardGroups, ...restored.map(({name}) => [name])],
		parameters: model.parameters + countElements(restored),
	};
}

/** `location` is a model's directory, or a file in it. */
function hasTokenizerOf({files}: SavedModel, location: string | undefined): boolean {
	const file = tokenizerJsonOf(files);
	return location !== undefined && file !== undefined && 'path' in file
		&& dirname(file.path) === (isDirectory(location) ? location : dirname(location));
}

/** The weights beside a config that was given, if they are all there. */
function baseIn(directory: string | undefined): OpenCheckpoint | undefined {
	const hasWeights = directory !== undefined && isDirectory(directory)
		&& standardEntry(namesIn(directory)) !== undefined;
	return hasWeights ? unlessRefused(() => requireConvertible(openCheckpoint(directory))) : undefined;
}

function unmergedAdapter({tensors, config}: SavedModel): Misfit[] {
	const wrapped = tensors.find(({name}) => name.includes('.base_layer.'));
	const message = `The weights hold a base and its LoRA adapter under PEFT's names, such as ${wrapped?.name}, which `
		+ `transformers does not load. ${mention('mergeLora')} merges them, `
		+ `and ${mention('adapterOnly')} writes the adapter.`;
	const isUnloadable = config?.family !== undefined && wrapped !== undefined && hasAdapterTensors(tensors);
	return isUnloadable ? [{code: 'unmerged-adapter', message, tensor: wrapped.name}] : [];
}
