import {mention} from '../core/mentions.js';
import {type MethodName, mergeMethodNames, mergeMethods} from '../models/conversions/merge/methods.js';
import {modelsOf, recipeFromOptions} from '../models/conversions/merge/recipe.js';
import {isRunDirectory} from '../saves/boundaries.js';
import {locateCheckpoint, openCheckpoint} from '../saves/open.js';
import {refresh} from '../storage/files.js';
import {defineCommand} from './define/command.js';
import {types} from './define/types.js';
import {mergeOptions as loraOptions} from './shared/lora-options.js';
import {modelLocation} from './shared/model-location.js';
import {modelDestination, modelOptions, withFormatSettled} from './shared/model-options.js';
import {sourceOptions, writeOptions} from './shared/options.js';
import {isSplit, splitOptions} from './shared/split-options.js';
import {writeOrSplit} from './shared/write-or-split.js';

// An adapter among the inputs is always merged, with the scale that it was trained with.
const {mergeLora, adapterOnly, base, loraScale, ...outputOptions} = modelOptions;
const methodName = types.choice(mergeMethodNames);
const method: typeof methodName = {
	...methodName,
	// A recipe spells them with underscores.
	parse: (given, cwd) => methodName.parse(String(given).replaceAll('_', '-') as MethodName, cwd),
};
const numbers = {type: types.list(types.number, 'commas'), placeholder: 'list'};

export const mergeCommand = defineCommand({
	name: 'merge',
	summary: 'Merge fine-tunes of one base, as mergekit does',
	arguments: [],
	options: {
		checkpoints: {
			type: types.list(modelLocation, 'words'),
			placeholder: 'src',
			help: 'the fine-tunes or adapters, in any formats; on a command line they need no flag',
		},
		output: modelDestination,
		method: {type: method, help: 'how to merge them'},
		base: {type: modelLocation, help: 'the model that they were trained from (default: what adapters record)'},
		weights: {...numbers, help: 'a weight for each model, such as 0.6,0.4'},
		density: {
			...numbers,
			help: 'the share of the updates that TIES or DARE keeps: one number, or one for each model (default: 1)',
		},
		t: {type: types.number, help: 'how far slerp goes, from the first model at 0 to the second at 1'},
		seed: {type: types.index, help: 'the seed of DARE\'s draws (default: 0)'},
		recipe: {
			type: types.path,
			placeholder: 'file',
			conflicts: ['checkpoints', 'method', 'base', 'weights', 'density', 't'],
			help: 'take the models, the method and its parameters from a mergekit recipe',
		},
		dtype: {
			type: types.dtype(),
			help: 'the result\'s dtype (default: the recipe\'s, or the widest of the inputs)',
		},
		...outputOptions,
		config: {...modelOptions.config, help: 'take the tokenizer, chat template and stop tokens from this model'},
		loraAlpha: {...loraOptions.loraAlpha, needs: undefined},
		adapter: {...loraOptions.adapter, needs: undefined},
		adapterConfig: {...loraOptions.adapterConfig, needs: undefined},
		key: sourceOptions.key,
		...writeOptions,
		...splitOptions,
	},
	examples: [
		'ckptop merge code maths --method ties --base base --weights 1,1 --density 0.3 --output both',
		'ckptop merge code maths --method slerp --t 0.3 --output both',
		'ckptop merge --recipe recipe.yml --output merged',
	],
	async run(given, context) {
		const options = withFormatSettled(given, given.output);
		const {output: destination, key} = options;
		const {readRecipe} = await import('../models/conversions/merge/read-recipe.js');
		const {findCommonBase, prepareMerge} = await import('../models/conversions/merge/prepare.js');
		const open = (paths: string[]) => paths.map(path => openCheckpoint(path, {key}));
		const needsBase = options.method !== undefined && mergeMethods[options.method].needsBase;
		const recorded = () => needsBase ? findCommonBase(open(options.checkpoints ?? []), options) : undefined;
		const recipe = options.recipe === undefined
			? recipeFromOptions({...options, base: options.base ?? recorded()})
			: readRecipe(options.recipe, context.cwd);
		if (options.seed !== undefined && mergeMethods[recipe.method].thinning !== 'random') {
			context.warn(`${mention('seed')} has no effect, since ${recipe.method} draws nothing at random.`);
		}

		const sources = modelsOf(recipe).map(({path}) => path);
		// The paths in a recipe are no options, so what is known of a bucket may be from an earlier call.
		refresh(...sources);
		const config = options.config ?? recipe.tokenizer?.source;
		const request = {...options, config, recipe, destination, inParts: isSplit(options)};
		const guarded = {...options, config};
		return writeOrSplit({
			phase: 'merge',
			sources,
			destination,
			async prepare(control) {
				const conversion = await prepareMerge(open(sources), request, control);
				return {...conversion, lines: [...takenFromRuns(sources), ...conversion.lines ?? []]};
			},
		}, guarded, context);
	},
});

/** A run's directory stands for the model at its top, or for the save that its tracker names. */
function takenFromRuns(sources: string[]): string[] {
	const taken = sources.filter(source => isRunDirectory(source)).map(run => {
		const {path = run} = locateCheckpoint(run) ?? {};
		return path === run ? `the model at the top of ${run}` : path;
	});
	return taken.length > 0 ? [`Took ${taken.join(' and ')}.`] : [];
}
