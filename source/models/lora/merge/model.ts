// A merged model with the config and files that go with it.
import type {AllowOptions} from '../../../core/allow.js';
import {groupBy} from '../../../core/collections.js';
import type {FloatDtype} from '../../../core/dtypes.js';
import {mention} from '../../../core/mentions.js';
import {unlessRefused} from '../../../core/tolerate.js';
import type {Control} from '../../../engine/control.js';
import type {OpenCheckpoint} from '../../../formats/format.js';
import {isDirectory} from '../../../storage/files.js';
import {join} from '../../../storage/location.js';
import type {EqualityTest, Model, QuantisedBase} from '../../model.js';
import {type Decoded, withDecoded} from '../../quantised/decode.js';
import {identifyFamily} from '../../transformers/index.js';
import type {Adapter} from '../adapter.js';
import {checkBaseFamily, decodeBase, findRecordedBase, missingBase, refuseIfTrainedQuantised} from '../base.js';
import {checkUnknownWeights, isValueHead, weightsBeside} from '../beside.js';
import {summaryOf} from '../describe.js';
import {requireMergeable} from '../settings.js';
import {holdsBase, peftPrefix, withModelName} from '../tensors.js';
import {type MergeFiles, chooseFiles, untied} from './files.js';
import {withNewHead} from './new-head.js';
import {measureSurvival} from './survival.js';
import {type Merged, mergeAdapter} from './weights.js';

export type MergeOptions = AllowOptions & {
	base?: string;
	config?: string;
	loraScale?: number;
	/** The dtype that the result is written in, if that was asked for. */
	dtype?: FloatDtype | 'same';
	quantize?: string;
	dryRun?: boolean;
};

export type MergeContext = MergeOptions & {
	openBase: (path: string) => OpenCheckpoint;
	areEqual: EqualityTest;
	control: Control;
};

export async function mergedModel(adapter: Adapter, context: MergeContext): Promise<Model> {
	const {checkpoint, tensors, settings} = adapter;
	const {areEqual, loraScale = 1} = context;
	const isWhole = holdsBase(tensors);
	requireMergeable(settings, isWhole);

	const base = isWhole ? baseForFiles(adapter, context) : baseForWeights(adapter, context);
	const chosen = chooseFiles(adapter, base, context);
	const {config, loadingConfig, baseConfig, isConfigGiven, files, savedFiles} = chosen;
	const {path, ...stored} = storedBase(adapter, base, chosen);
	const decoded = decodeBase(path, stored.tensors, stored.config);
	const weights = decoded?.tensors ?? stored.tensors;
	if (!decoded && !isWhole && context.base === undefined) {
		refuseIfTrainedQuantised(adapter, path);
	}

	const lost = checkUnknownWeights(checkpoint, {files: savedFiles, outside: tensors.outside}, context);
	const beside = isWhole ? [] : weightsBeside(savedFiles).map(tensor => withModelName(tensor, checkpoint.path));

	const identity = await identifyFamily(loadingConfig, weights.map(({name}) => name));
	const family = identity?.family;
	const request = {settings, config: loadingConfig, family, areEqual, beside, loraScale};
	const operands = isWhole ? {adapter: {...tensors, weights}} : {adapter: tensors, base: weights};
	const merged = await mergeAdapter({...request, ...operands});
	// The recorded base is the right one, whichever class it was loaded as.
	const isChosen = !isWhole && context.base !== undefined;
	const mismatches = isChosen ? await checkBaseFamily(adapter, {path, identity}, context) : [];
	const rounding = {...context, isBaseQuantised: decoded !== undefined};
	const survival = context.dryRun ? undefined : await measureSurvival(adapter, merged, rounding);
	const summary = {
		merged_into: path,
		scale: commonestScale(merged),
		lora_scale: loraScale,
		update_kept: survival?.kept ?? null,
		untied: merged.isUntied,
	};
	const model: Model = {
		tensors: [...merged.tensors, ...tensors.outside.filter(tensor => isValueHead(tensor))],
		config: config && merged.isUntied ? untied(config, family) : config,
		files,
		warnings: [...inputWarnings(adapter, base, context), ...lost, ...mismatches, ...survival?.warnings ?? []],
		details: {lora: {...summaryOf(tensors, settings), ...summary}},
		base,
	};
	const head = {family, task: settings.task_type, baseConfig, isConfigGiven};
	return fromBase(await withNewHead(model, merged.newHead, head), {...stored, files}, decoded);
}

type StoredBase = Pick<QuantisedBase, 'tensors' | 'config'> & {path: string};

function storedBase({checkpoint, tensors}: Adapter, base: OpenCheckpoint | undefined, files: MergeFiles): StoredBase {
	return holdsBase(tensors)
		? {path: checkpoint.path, tensors: tensors.weights, config: files.config}
		: {path: base!.path, tensors: base!.weights, config: files.baseConfig ?? files.config};
}

function fromBase(model: Model, base: Omit<QuantisedBase, 'decoded'>, decoded: Decoded | undefined): Model {
	return decoded ? {...withDecoded(model, decoded), quantisedBase: {...base, decoded: decoded.tensors}} : model;
}

function inputWarnings(adapter: Adapter, base: OpenCheckpoint | undefined, options: MergeOptions): string[] {
	const {checkpoint: {path}, tensors, warnings} = adapter;
	const unused = `${path} has the base's weights, so ${mention('base')} gives only names, config and tokenizer.`;
	const copies = tensors.outside.filter(({name}) => name.includes(peftPrefix));
	return [
		...warnings,
		...base?.warnings ?? [],
		...options.base !== undefined && holdsBase(tensors) ? [unused] : [],
		...copies.length > 0 ? [`Left out a second PeftModel in ${path}, which has ${copies[0]!.name}.`] : [],
	];
}

function commonestScale({updated}: Merged): number {
	const [commonest] = [...groupBy(updated, ({scale}) => scale)].toSorted(([, a], [, b]) => b.length - a.length);
	return Number(commonest![0].toPrecision(6));
}

function baseForWeights(adapter: Adapter, {base, openBase}: MergeContext): OpenCheckpoint {
	const path = base ?? findRecordedBase(adapter);
	if (path === undefined) {
		throw missingBase(adapter);
	}

	// A pipeline of diffusers has a folder for each of its models.
	const inPipeline = adapter.component === undefined ? path : join(path, adapter.component);
	return openBase(isDirectory(inPipeline) ? inPipeline : path);
}

// A whole state dict takes only names, config and tokenizer from its base, and can do without.
function baseForFiles(adapter: Adapter, {base, openBase}: MergeContext): OpenCheckpoint | undefined {
	if (base !== undefined) {
		return openBase(base);
	}

	const recorded = findRecordedBase(adapter);
	return recorded === undefined ? undefined : unlessRefused(() => openBase(recorded));
}
