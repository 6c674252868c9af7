import path from 'node:path';
import {UserError} from '../checkpoint/errors.js';
import {limits} from '../checkpoint/limits.js';
import {grouped} from '../text/format.js';
import type {
	Component, ComponentOutcome, ReshardedFiles, ReshardTarget, OpenCheckpoint,
} from '../formats/format.js';
import {
	locateCheckpoint, openCheckpoint, requireConvertible, requireSound,
} from '../trainers/open.js';
import {layOutSharded} from '../formats/sharded/write.js';
import {isModelFile, listSideFiles} from '../formats/reading/side-files.js';
import {modelFilesOf} from './export/model-files.js';
import type {Conversion} from './conversion.js';
import {carrySideFiles, under} from './reshard-side-files.js';
import {warningsOf} from './verify.js';

export type ReshardOptions = ReshardTarget & {key?: string; manifest?: string; toSharded: boolean; verify: boolean};

export type Receipt = {components: ReshardedFiles['components']; notes: string[]; lossless: boolean; world_size: number | null; shares?: number[]};

export function prepareReshard(source: string, options: ReshardOptions): Conversion {
	requirePossible(options.worldSize);
	const open = (place: string): OpenCheckpoint => openCheckpoint(place, {key: options.key, manifest: options.manifest, optimizer: !options.dropOptimizer});
	const located = locateCheckpoint(source, options.key);
	if (located?.format !== 'dtensor' || !located.otherRoles || options.toSharded || options.key !== undefined) {
		const checkpoint = open(source);
		return jobOf([checkpoint], layOut(checkpoint, options), options);
	}

	// The trainer resumes a step with all of its roles, and with the files beside them.
	const step = path.dirname(located.path);
	const roles = [path.basename(located.path), ...located.otherRoles];
	const inputs = roles.map(role => open(path.join(step, role)));
	return jobOf(inputs, [
		...inputs.flatMap((input, index) => layOut(input, options).map(layout => under(roles[index]!, layout))),
		...carrySideFiles(listSideFiles(step, {isDeep: true, isData: name => roles.includes(name)}), {oldSize: inputs[0]!.worldSize, worldSize: options.worldSize}),
	], options);
}

/** Energon's state, to be added to a directory. */
export function prepareRedistribution(state: OpenCheckpoint, {worldSize, verify}: {worldSize: number; verify: boolean}): Conversion {
	requirePossible(worldSize);
	const options = {
		worldSize, verify, dropOptimizer: false, toSharded: false,
	};
	return {...jobOf([state], layOut(state, options), options), shape: 'files'};
}

function requirePossible(worldSize: number | undefined): void {
	if (worldSize !== undefined && !(Number.isInteger(worldSize) && worldSize >= 1 && worldSize <= limits.worldSize)) {
		throw new UserError('uncoded', `A world size is a whole number from 1 to ${grouped(limits.worldSize)}, not ${worldSize}.`);
	}
}

function layOut(checkpoint: OpenCheckpoint, options: ReshardOptions): ReshardedFiles[] {
	const {format, sideFiles, embedded = []} = checkpoint;
	const sizes = {oldSize: checkpoint.worldSize, worldSize: options.worldSize};
	(format === 'energon' && !options.toSharded ? requireSound : requireConvertible)(checkpoint);
	if (options.replicas !== undefined && (format !== 'dtensor' || options.toSharded)) {
		throw new UserError('uncoded', '--replicas applies only to per-rank DTensor files on a replicate × shard mesh.');
	}

	if (!options.toSharded || format === 'sharded') {
		if (!checkpoint.reshard) {
			const reason = format === 'dcp' || checkpoint.details['universal'] ? 'needs no resharding: it is re-cut as it is loaded, at any world size' : 'is not cut into ranks';
			throw new UserError('uncoded', `This ${format} checkpoint ${reason}. To get one file for each rank, add --to sharded.`);
		}

		return [checkpoint.reshard(options), ...carrySideFiles(sideFiles, sizes)];
	}

	const lost: ReshardedFiles = {
		outputs: [],
		components: Object.fromEntries(embedded.map(component => [component, 'dropped'])),
		notes: embedded.length > 0 ? [`The sharded format has no place for the ${embedded.join(' and ')} state that was saved among the data.`] : [],
		warnings: [],
	};
	const others = sideFiles.filter(file => !isModelFile(file) && !file.name.startsWith('huggingface/') && file.name !== 'manifest.json');
	return [layOutSharded(checkpoint, options), lost, ...carrySideFiles([...modelFilesOf(checkpoint), ...others], sizes)];
}

const fates: ComponentOutcome[] = ['exact', 'copied', 'reset', 'dropped'];
const componentOrder: Component[] = ['weights', 'optimizer', 'scheduler', 'rng', 'dataloader'];

function jobOf(inputs: OpenCheckpoint[], layouts: ReshardedFiles[], {worldSize, dropOptimizer, verify}: ReshardOptions): Conversion {
	// Where parts of a component fare differently, the receipt shows the worst.
	const components: ReshardedFiles['components'] = Object.fromEntries(componentOrder.flatMap(component => {
		const worst = fates.findLast(fate => layouts.some(layout => layout.components[component] === fate));
		return worst ? [[component, worst]] : [];
	}));
	const dropped = components.optimizer === 'dropped' ? ['The optimizer is left out, so its moments start fresh and the result is not lossless.'] : [];
	const receipt: Receipt = {
		components,
		notes: [...new Set([...dropped, ...layouts.flatMap(layout => layout.notes)])],
		lossless: Object.values(components).every(fate => fate === 'exact'),
		world_size: worldSize ?? null,
		shares: layouts[0]!.shares,
	};
	return {
		plan: {
			outputs: layouts.flatMap(layout => layout.outputs), probes: [], verify, checkedWhole: verify && !dropOptimizer ? inputs.map(input => input.fileTable) : [],
		},
		shape: 'directory',
		inputs,
		tensors: inputs.reduce((sum, input) => sum + input.weights.length, 0),
		warnings: [...new Set([...inputs.flatMap(input => [...input.warnings, ...warningsOf(input)]), ...layouts.flatMap(layout => layout.warnings)])],
		details: Object.assign({}, ...layouts.toReversed().map(layout => layout.details), receipt) as Conversion['details'],
	};
}
