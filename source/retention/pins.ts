import fs from 'node:fs/promises';
import path from 'node:path';
import {keptDirectory} from '../runs/root.js';
import type {Row} from '../runs/rows.js';
import type {Save} from '../runs/save.js';
import {summariseFiles} from '../trainers/file-summary.js';

// A kept copy is never written to, so one fileSummary of it lasts as long as its inode.
let likenesses = new Map<string, string | undefined>();

/** Which of a run's saves have a kept copy, and whether it is still a copy of what is there now. */
export async function readPins(root: string, saves: Save[], kept = keptDirectory(root)): Promise<Map<Save, Row['pin']>> {
	const names = new Set(await fs.readdir(kept).catch(() => []));
	const known = likenesses;
	likenesses = new Map();
	const pins = await Promise.all(saves.filter(save => names.has(save.name) && save.fileSummary).map(async save => {
		const copy = path.join(kept, save.name);
		const stats = await fs.stat(copy).catch(() => undefined);
		const key = `${copy} ${stats?.ino} ${stats?.ctimeMs} ${save.fileSummary?.stamp}`;
		const likeness = known.get(key) ?? await summariseFiles(copy).then(fileSummary => fileSummary?.copyStamp, () => undefined);
		likenesses.set(key, likeness);
		return [save, likeness === save.fileSummary?.copyStamp ? 'kept' : 'stale'] as const;
	}));
	return new Map(pins);
}
