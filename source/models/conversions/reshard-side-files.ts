// What a reshard does with the files beside the tensors. Most are copied, but some exist once for each rank.
import type {SideFile} from '../../core/checkpoint.js';
import {groupBy} from '../../core/collections.js';
import {dataloaderFile} from '../../formats/dtensor/files.js';
import {stateFilesIn, withoutDigits} from '../../formats/energon/files.js';
import {openStateFiles} from '../../formats/energon/read.js';
import type {ReshardedFiles} from '../../formats/format.js';
import {ranksOf} from '../../formats/reading/builder.js';
import {basename, dirname, join} from '../../storage/location.js';
import {compareNaturally, listSome} from '../../core/text.js';
import {requireSound} from '../../saves/open.js';
import {copiedSideFile} from './conversion.js';

/** Either is undefined for a format that has no ranks. */
export type WorldSizes = {oldSize: number | undefined; newSize: number | undefined};

export function inDirectory(directory: string, files: ReshardedFiles): ReshardedFiles {
	return {...files, outputs: files.outputs.map(output => ({...output, name: join(directory, output.name)}))};
}

export function reshardSideFiles(files: SideFile[], {oldSize, newSize}: WorldSizes): ReshardedFiles[] {
	if (newSize === undefined) {
		return [copySideFiles(files, {isSameSize: false})];
	}

	const energonStates = findEnergonStates(files);
	const verlDataloaders = oldSize === newSize ? [] : files.filter(({name}) => dataloaderFile.test(name));
	const perRank = new Set([...energonStates.flat(), ...verlDataloaders]);
	const parts = [
		copySideFiles(files.filter(file => !perRank.has(file)), {isSameSize: oldSize === newSize}),
		...energonStates.map(state => redistributeEnergon(state, oldSize, newSize)),
	];
	if (verlDataloaders.length > 0) {
		parts.push(repeatVerlDataloaders(verlDataloaders, newSize));
	}

	return parts;
}

function copySideFiles(files: SideFile[], {isSameSize}: {isSameSize: boolean}): ReshardedFiles {
	const components: ReshardedFiles['components'] = {};
	const notes: string[] = [];
	for (const [role, group] of groupBy(files, file => file.role)) {
		const isPerRank = role === 'rng' || role === 'dataloader';
		if (role === 'scheduler' || (isPerRank && isSameSize)) {
			components[role] = 'exact';
		} else if (isPerRank) {
			components[role] = 'copied';
			notes.push(`The ${role === 'rng' ? 'RNG' : role} state (${listSome(group.map(({name}) => name), 2)}) `
				+ 'is copied as it is. Whatever in it is per rank still belongs to the old ranks.');
		}
	}

	return {outputs: files.map(file => copiedSideFile(file)), components, notes, warnings: []};
}

/** The files of each Energon dataloader, such as those for training and for validation. */
function findEnergonStates(files: SideFile[]): SideFile[][] {
	const groups = groupBy(files, ({name}) => join(dirname(name), withoutDigits(basename(name))));
	return [...groups.values()].filter(group => {
		const names = group.map(file => basename(file.path));
		return stateFilesIn(names, dirname(group[0]!.path)).length > 0;
	});
}

function redistributeEnergon(files: SideFile[], oldSize: number | undefined, newSize: number): ReshardedFiles {
	const state = openStateFiles(files.map(file => file.path));
	requireSound(state);
	// Under model parallelism only some of the ranks have a dataloader, and that fraction stays the same.
	const scaled = newSize * state.worldSize! / (oldSize ?? state.worldSize!);
	const worldSize = Number.isInteger(scaled) ? scaled : newSize;
	return inDirectory(dirname(files[0]!.name), state.reshard!({worldSize, dropOptimizer: false}));
}

// Each of verl's files counts the batches taken, which is the same on every rank. A rank without one starts over.
function repeatVerlDataloaders(files: SideFile[], newSize: number): ReshardedFiles {
	const byRank = files.toSorted((a, b) => compareNaturally(a.name, b.name));
	const outputs = ranksOf(newSize)
		.map(rank => copiedSideFile({name: `data_${rank}.pt`, path: byRank[rank % files.length]!.path}));
	const note = `The dataloader state of new rank r is a copy of old rank r mod ${files.length}'s. `
		+ 'The data goes on from the same place if the global batch size stays the same.';
	return {outputs, components: {dataloader: 'copied'}, notes: [note], warnings: []};
}
