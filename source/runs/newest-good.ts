import type {Control} from '../engine/control.js';
import {type ChoiceOptions, newestSaves} from './choose.js';
import {openRun} from './read-run.js';
import {requireRoot} from './root.js';

export async function verifiedCheckpoints(
	directory: string,
	selection: ChoiceOptions & {last: number; every?: number},
	control: Control,
): Promise<string[]> {
	const rows = await newestSaves(await openRun(await requireRoot(directory), {isLazy: true}), selection, control);
	return rows.map(({save}) => save.path);
}
