import path from 'node:path';
import type {SideFile} from '../checkpoint/model.js';
import {listSome} from '../text/format.js';
import {stateFilesIn} from '../formats/energon/files.js';
import {openStateFiles} from '../formats/energon/read.js';
import type {ReshardedFiles} from '../formats/format.js';
import {requireSound} from '../trainers/open.js';
import {copiedSideFile} from './conversion.js';

/** A layout within a directory of the output. */
export const under = (directory: string, layout: ReshardedFiles): ReshardedFiles => ({...layout, outputs: layout.outputs.map(output => ({...output, name: path.posix.join(directory, output.name)}))});

/** Copies side files, but deals Energon's state out to the new ranks. */
export function carrySideFiles(files: SideFile[], {oldSize, worldSize}: {oldSize: number | undefined; worldSize: number | undefined}): ReshardedFiles[] {
	const groups = worldSize === undefined ? [] : energonGroups(files);
	const dealt = new Set(groups.flat());
	const copied = files.filter(file => !dealt.has(file));
	const named = (role: SideFile['role']): string[] => copied.filter(file => file.role === role).map(({name}) => name);
	const isSameSize = oldSize !== undefined && oldSize === worldSize;
	const fate = isSameSize ? 'exact' : 'copied';
	const layout: ReshardedFiles = {
		outputs: copied.map(file => copiedSideFile(file)),
		components: Object.fromEntries((['scheduler', 'rng', 'dataloader'] as const).filter(role => named(role).length > 0).map(role => [role, role === 'scheduler' ? 'exact' : fate])),
		notes: (isSameSize ? [] : ['rng', 'dataloader'] as const).filter(role => named(role).length > 0)
			.map(role => `The ${role === 'rng' ? 'RNG' : role} state (${listSome(named(role), 2)}) is copied as it is. Whatever in it is per rank still belongs to the old ranks.`),
		warnings: [],
	};

	return [layout, ...groups.map(group => {
		const state = openStateFiles(group.map(file => file.path));
		requireSound(state);
		// Under model parallelism only some ranks have a loader, and that proportion stays.
		const scaled = worldSize! * state.worldSize! / (oldSize ?? state.worldSize!);
		return under(path.posix.dirname(group[0]!.name), state.reshard!({worldSize: Number.isInteger(scaled) ? scaled : worldSize, dropOptimizer: false}));
	})];
}

// One group for each loader, such as training and validation.
function energonGroups(files: SideFile[]): SideFile[][] {
	const groups = new Map<string, SideFile[]>();
	for (const file of files) {
		const key = path.join(path.dirname(file.name), path.basename(file.name).replaceAll(/\d+/g, '#'));
		groups.set(key, groups.get(key) ?? []).get(key)!.push(file);
	}

	return [...groups.values()].filter(group => stateFilesIn(group.map(file => path.basename(file.path)), path.dirname(group[0]!.path)).length > 0);
}
