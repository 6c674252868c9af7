import {setImmediate} from 'node:timers/promises';
import {readSaveMetadata} from '../runs/save-metadata.js';
import type {SaveMetadata} from '../runs/save.js';
import {type Context, defineCommand} from './define/command.js';
import {types} from './define/types.js';

/** The watcher runs this in a child process. It is in neither the help nor the library. */
export const readMetadataCommand = defineCommand({
	name: 'read-metadata',
	summary: 'Report the metadata of some saves, one by one',
	arguments: ['saves'],
	options: {
		saves: {type: types.list(types.path, 'words'), isRequired: true, help: 'the saves'},
	},
	examples: [],
	async run({saves}, context: Context<{path: string; metadata: SaveMetadata}>) {
		for (const path of saves) {
			context.emit({path, metadata: readSaveMetadata({path})});
			// eslint-disable-next-line no-await-in-loop -- This lets the message out, and the parent's exit be noticed.
			await setImmediate();
			context.signal.throwIfAborted();
		}
	},
});
