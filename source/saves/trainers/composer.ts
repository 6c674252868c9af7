// Composer saves one file from rank 0, or under FSDP a DCP directory.
import {pythonString} from '../../core/text.js';
import {asDict, lookUp} from '../../formats/codecs/pickle/values.js';
import {finiteMembers} from '../records.js';
import {readSavedState} from '../saved-state.js';
import type {Trainer} from '../trainer.js';

export const composer: Trainer = {
	name: 'composer',
	label: 'Composer',
	saveName: /^ep\d+-ba(?<step>\d+)(?:-rank\d+\.pt)?$/,
	readRecord(save, known) {
		const state = known ?? readSavedState(save);
		const valueOf = (...keys: string[]) => lookUp(state?.root, 'state', ...keys);
		const countOf = (unit: string) => state?.numberOf(valueOf('timestamp', 'Timestamp', unit));
		const runName = valueOf('run_name');
		// With `save_metrics` it keeps the last evaluation's results. By default that is at the end of each epoch.
		const evaluators = countOf('batch_in_epoch') === 0 ? [...asDict(valueOf('eval_metrics')) ?? []] : [];
		const metrics = evaluators.flatMap(([label, group]) => [...asDict(group) ?? []]
			.map(([name, metric]): [string, unknown] =>
				[`${label as string}/${name as string}`, state!.numberOf(lookUp(metric, '_computed'))]));
		return {
			metrics: finiteMembers(metrics),
			keeps: [],
			epoch: countOf('epoch'),
			runId: typeof runName === 'string' ? {basis: 'run_name', id: runName} : undefined,
		};
	},
	resume: ({path}) => ({python: `Trainer(..., load_path=${pythonString(path)})`}),
};
