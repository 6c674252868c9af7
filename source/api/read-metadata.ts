import {setImmediate} from 'node:timers/promises';
import {type Curves, curvesForJson} from '../runs/curves.js';
import {readSaveMetadata} from '../runs/save-metadata.js';
import type {SaveMetadata} from '../runs/save.js';
import {readCurves} from '../saves/metrics.js';
import {type Context, defineCommand} from './define/command.js';
import {types} from './define/types.js';

/** As many points as a terminal's chart can show. */
const curvePoints = 200;

/** The watcher runs this in a child process. It is in neither the help nor the library. */
export const readMetadataCommand = defineCommand({
	name: 'read-metadata',
	summary: 'Report the metadata of some saves, one by one',
	arguments: ['saves'],
	options: {
		saves: {type: types.list(types.path, 'words'), isRequired: true, help: 'the saves'},
		withCurves: {type: types.switch, help: 'add what the trainer has logged'},
	},
	examples: [],
	async run({saves, withCurves}, context: Context<{path: string; metadata: SaveMetadata; curves?: Curves}>) {
		for (const path of saves) {
			const metadata = readSaveMetadata({path});
			const curves = withCurves && metadata.metrics ? curvesForJson(readCurves(path), curvePoints) : undefined;
			context.emit({path, metadata, curves});
			// eslint-disable-next-line no-await-in-loop -- This lets the message go out, and the parent's exit be noticed.
			await setImmediate();
			context.signal.throwIfAborted();
		}
	},
});
