// Checks export against save_pretrained for some 360 classes of the installed transformers: `npm run test:sweep`.
//
//   sweep.js [--sample N] [--seed N] [--cache DIR] [--fit-only] [CLASS ...]
//
// It also checks that the fit check passes each class, and catches it with one tensor removed or resized.
// What transformers made stays in the cache, so a second run costs only the exports.
import {execFileSync} from 'node:child_process';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import process from 'node:process';
import {parseArgs} from 'node:util';
import pMap from 'p-map';
import {control, write} from '../helpers/engine.js';
import {pythonEnvironment} from './environment.js';
import {judgeFit, sharesCaught} from './sweep-fit.js';
import {writingPlan} from '#source/engine/plan.js';
import {identifyFamily} from '#source/models/transformers/index.js';
import {compareTensors} from '#source/models/examine/compare.js';
import {prepareExport} from '#source/models/conversions/export.js';
import {readModelFiles} from '#source/models/model-files.js';
import {openCheckpoint} from '#source/saves/open.js';

const {values: options, positionals: classes} = parseArgs({
	allowPositionals: true,
	options: {
		sample: {type: 'string', default: '0'},
		seed: {type: 'string', default: '0'},
		'fit-only': {type: 'boolean', default: false},
		cache: {type: 'string', default: path.join(import.meta.dirname, '../../.cache/sweep')},
	},
});

function makeInputs() {
	const {python, env} = pythonEnvironment();
	const script = path.join(import.meta.dirname, 'sweep_inputs.py');
	const words = [script, options.cache, '--sample', options.sample, '--seed', options.seed, '--only', ...classes];
	const printed = execFileSync(python, words, {env, encoding: 'utf8', stdio: ['ignore', 'pipe', 'inherit']});
	return JSON.parse(printed.trim().split('\n').at(-1));
}

const {folders, shardBytes} = makeInputs();
const scratch = fs.mkdtempSync(path.join(os.tmpdir(), 'ckptop-sweep-'));
const destination = path.join(scratch, 'out');
const oneAtATime = {concurrency: 1};

/** Each export of a class, and the file of transformers that it must equal. */
function casesOf(folder) {
	const [checkpoint, reference] = [path.join(folder, 'checkpoint'), path.join(folder, 'reference')];
	const weights = path.join(reference, 'model.safetensors');
	const index = path.join(folder, 'sharded/model.safetensors.index.json');
	return [
		{title: 'the state dict', source: checkpoint, expected: weights},
		{title: 'a second export', source: reference, expected: weights},
		// Given only the config's file, ckptop has to find out that the names are on-disk ones.
		{title: 'on-disk names', source: reference, config: path.join(reference, 'config.json'), expected: weights},
		{title: 'the names of a base', source: checkpoint, config: reference, expected: weights},
		{title: 'shards', source: checkpoint, maxShardSize: shardBytes, expected: index},
	].filter(({expected}) => fs.existsSync(expected));
}

async function exportFailures(folder) {
	const cases = casesOf(folder);
	const conversions = await pMap(cases, async ({source, config, maxShardSize}) =>
		prepareExport(openCheckpoint(source), {destination, verify: true, config, maxShardSize}, control), oneAtATime);
	// One plan writes the files of all cases, since starting workers takes longer than a tiny export.
	const outputs = conversions.map(({plan}, index) => ({
		segments: plan.outputs.find(({name}) => name === path.basename(cases[index].expected))?.segments ?? [],
		name: cases[index].title,
	}));
	fs.rmSync(destination, {recursive: true, force: true});
	await write({plan: writingPlan(outputs, true)}, destination);

	const differing = cases.filter(({title, expected}) =>
		!fs.readFileSync(path.join(destination, title)).equals(fs.readFileSync(expected)));
	const warnings = new Set(conversions.flatMap(conversion => conversion.warnings));
	return [...differing.map(({title}) => `${title}: the file differs`), ...warnings];
}

/** The other direction, which merging an adapter relies on: the saved files give the state dict back. */
async function loadingFailures(folder) {
	const saved = openCheckpoint(path.join(folder, 'reference'));
	const {family} = await identifyFamily(readModelFiles(saved).config, saved.weights.map(({name}) => name));
	const {weights} = openCheckpoint(path.join(folder, 'checkpoint'));
	const stateDict = new Map(weights.map(tensor => [tensor.name, tensor]));
	const pairs = family.toMemory(saved.weights).map(tensor => [tensor, stateDict.get(tensor.name)]);
	const misfit = pairs.find(([ours, theirs]) => String(ours.shape) !== String(theirs?.shape));
	if (misfit) {
		return [`loading: the state dict has no ${misfit[0].name} of that shape`];
	}

	const comparisons = await compareTensors(pairs, control, {phase: 'sweep', verify: false});
	return comparisons.every(({isEqual}) => isEqual) ? [] : ['loading: the values differ'];
}

const trials = [];

async function failuresOf(folder) {
	try {
		const fit = await judgeFit(folder, options.seed);
		trials.push(...fit.trials);
		const failures = options['fit-only'] ? [] : [...await exportFailures(folder), ...await loadingFailures(folder)];
		return [...fit.alarms, ...failures];
	} catch (error) {
		return [`refused: ${error.message}`];
	}
}

const built = folders.filter(folder => !fs.existsSync(path.join(folder, 'unbuilt.txt')));
let identical = 0;
for (const folder of built) {
	// eslint-disable-next-line no-await-in-loop -- The classes share one destination.
	const failures = await failuresOf(folder);
	identical += Number(failures.length === 0);
	for (const failure of failures) {
		console.log(`${path.basename(folder)}, ${failure}`);
	}
}

fs.rmSync(scratch, {recursive: true});
const unbuilt = folders.length - built.length;
const outcome = options['fit-only'] ? 'fit' : 'identical';
console.log(`${identical} of ${built.length} ${outcome}; transformers could not build ${unbuilt} more`);
const shares = sharesCaught(trials);
const caught = shares.map(({kind, share}) => `${(100 * share).toFixed(1)}% with a tensor ${kind}`);
console.log(`Caught: ${caught.join(', ')}`);
// A few classes say little about the share over all of them.
const catchesEnough = built.length < 100 || shares.every(({share}) => share >= 0.95);
process.exitCode = built.length > 0 && identical === built.length && catchesEnough ? 0 : 1;
