import path from 'node:path';
import {plural} from '../../text/format.js';
import {exportArguments} from '../../jobs/command-line.js';
import {parseSize} from '../../jobs/option-values.js';
import type {Row} from '../../runs/rows.js';
import {outputName} from '../../runs/save.js';
import {plain} from '../draw/style.js';
import {paragraph} from '../draw/text.js';
import type {Session} from '../session.js';
import {ChoiceField} from './choice-field.js';
import {Layout, Output} from './common-fields.js';
import {Form} from './form.js';
import {TextField} from './text-field.js';

/** With several checkpoints, the destination is the directory that each gets a place in. */
export function exportForm(session: Session, rows: Row[], onStart: () => void): Form {
	const saves = rows.map(({save}) => save);
	const isSingle = saves.length === 1;
	const output = new Output(session, () => isSingle ? outputName(saves[0]!) : '');
	const layout = new Layout();
	const dtype = new ChoiceField<string | undefined>('Dtype', [{label: 'as saved', value: undefined}, ...['bfloat16', 'float16', 'float32'].map(name => ({label: name, value: name}))]);
	const shardSize = new TextField({
		label: 'Shard size', placeholder: '50GB', hint: 'The most that one file may hold.', check: text => text === '' || parseSize(text) ? undefined : 'Write the shard size as 5GB or 500MiB.',
	});

	return new Form(session, {
		title: `export ${isSingle ? saves[0]!.name : plural(saves.length, 'checkpoint')}`,
		steps: [{
			fields: () => [output.path, dtype, ...layout.fields, shardSize, ...output.lastFields],
			draw: ({width, preview, review}) => [
				...(isSingle ? [] : paragraph(`Each goes in a directory of its own name. The first, ${saves[0]!.name}:`, width, plain)),
				...review,
				...preview.drawFiles(width),
			],
		}],
		jobs: () => saves.map(save => {
			const destination = path.join(output.request.destination, isSingle ? '' : outputName(save));
			const request = {
				...output.request, ...layout.request, source: save.path, destination, dtype: dtype.value, maxShardSize: shardSize.value || undefined,
			};
			return {
				kind: 'export', subject: save.name, argv: exportArguments(request, session.watcher.options), reads: [save.path], destination,
			};
		}),
		onStart,
	});
}
