import fs from 'node:fs/promises';
import path from 'node:path';
import type {Entry} from '../runs/entries.js';

/** A file in which a trainer records what to resume from: a name, or for Megatron and verl a step. */
export type Tracker = {file: string; value: string};

const trackerFiles = ['latest', 'latest_checkpointed_iteration.txt', 'latest_universal'];

export async function readTrackers(root: string): Promise<Tracker[]> {
	const trackers = await Promise.all(trackerFiles.map(async file => {
		const stats = await fs.stat(path.join(root, file)).catch(() => undefined);
		// `latest` may just as well be a checkpoint, or a link to one.
		if (!stats?.isFile() || stats.size > 4096) {
			return [];
		}

		const text = await fs.readFile(path.join(root, file), 'utf8');
		return text.trim() === '' ? [] : [{file, value: text.trim()}];
	}));
	return trackers.flat();
}

export function isNamedBy({value}: Tracker, entry: Entry): boolean {
	return path.basename(value) === entry.name || (/^\d+$/.test(value) && entry.kind === 'step' && entry.number === Number(value));
}
