// What a reshard does with the files beside the tensors. Most are copied, but some exist once for each rank.
import type {SideFile} from '../../core/checkpoint.js';
import {groupBy} from '../../core/collections.js';
import type {Deferred, Segment} from '../../engine/plan.js';
import {dataloaderFile} from '../../formats/dtensor/files.js';
import {openStateFiles} from '../../formats/energon/read.js';
import type {ReshardedFiles} from '../../formats/format.js';
import {ranksOf} from '../../formats/reading/builder.js';
import {dirname, join} from '../../storage/location.js';
import {compareNaturally, listSome} from '../../core/text.js';
import {groupEnergonFiles, redistribute} from '../../saves/energon-state.js';
import {requireSound} from '../../saves/open.js';
import {copiedSideFile} from './conversion.js';

/** Either is undefined for a format that has no ranks. */
export type WorldSizes = {oldSize: number | undefined; newSize: number | undefined};

export function inDirectory(directory: string, files: ReshardedFiles): ReshardedFiles {
	// A manifest's blanks name the files whose checksums fill them.
	const moved = (blank: Deferred): Deferred =>
		'sha256' in blank ? {...blank, sha256: join(directory, blank.sha256)} : blank;
	const withMovedBlanks = (segment: Segment): Segment => segment.kind === 'bytes' && segment.deferred
		? {...segment, deferred: segment.deferred.map(blank => moved(blank))}
		: segment;
	const outputs = files.outputs.map(output => ({
		...output,
		name: join(directory, output.name),
		segments: output.segments.map(segment => withMovedBlanks(segment)),
	}));
	return {...files, outputs};
}

export function reshardSideFiles(files: SideFile[], {oldSize, newSize}: WorldSizes): ReshardedFiles[] {
	if (newSize === undefined) {
		return [copySideFiles(files, {isSameSize: false})];
	}

	const energonStates = groupEnergonFiles(files);
	const verlDataloaders = oldSize === newSize ? [] : files.filter(({name}) => dataloaderFile.test(name));
	const perRank = new Set([...energonStates.flat(), ...verlDataloaders]);
	const parts = [
		copySideFiles(files.filter(file => !perRank.has(file)), {isSameSize: oldSize === newSize}),
		...energonStates.map(state =>
			inDirectory(dirname(state[0]!.name), redistributeEnergon(state.map(({path}) => path), oldSize, newSize))),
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
		// The driver of a verl job alone reads the prompts, so its data.pt belongs to no rank.
		const isShared = role === 'scheduler' || (role === 'dataloader' && group.every(({name}) => name === 'data.pt'));
		if (isShared || (isPerRank && isSameSize)) {
			components[role] = 'exact';
		} else if (isPerRank) {
			components[role] = 'copied';
			notes.push(`The ${role === 'rng' ? 'RNG' : role} state (${listSome(group.map(({name}) => name), 2)}) `
				+ 'is copied as it is. Whatever in it is per rank still belongs to the old ranks.');
		}
	}

	return {outputs: files.map(file => copiedSideFile(file)), components, notes, warnings: []};
}

export function redistributeEnergon(files: string[], oldSize: number | undefined, newSize: number): ReshardedFiles {
	const state = openStateFiles(files);
	requireSound(state);
	return redistribute(state, oldSize, newSize);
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
