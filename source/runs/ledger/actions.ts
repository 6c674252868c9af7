// Remembers which automatic actions, such as an export or a hook, have been done for a save.
import fs from 'node:fs/promises';
import path from 'node:path';
import {codeOf} from '../../core/errors.js';
import {realPathAsync} from '../../storage/async-files.js';
import {digestOf} from '../../saves/file-summary.js';
import {makeParent, saveRecords, stateVersion} from './directory.js';

/** Whether any ckptop has recorded this action for this save. */
export async function isActionDone(save: string, action: string[]): Promise<boolean> {
	return fs.access(await markerOf(save, action)).then(() => true, () => false);
}

/** Records the action. False if it was recorded already, so that of two ckptops only one goes ahead. */
export async function markActionDone(save: string, action: string[]): Promise<boolean> {
	const marker = await markerOf(save, action);
	await makeParent(marker).catch(() => undefined);
	try {
		await fs.writeFile(marker, JSON.stringify({version: stateVersion, action}), {flag: 'wx'});
		return true;
	} catch (error) {
		return codeOf(error) !== 'EEXIST';
	}
}

async function markerOf(save: string, action: string[]): Promise<string> {
	return path.join(saveRecords(await realPathAsync(save)), `done-${digestOf(action)}.json`);
}
