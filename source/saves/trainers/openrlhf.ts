// OpenRLHF saves through DeepSpeed. For PPO, `_actor` and `_critic` are each a run of DeepSpeed's.
import {isFile, namesIn} from '../../storage/files.js';
import {basename, dirname, join} from '../../storage/location.js';
import {asRecord, readJson} from '../../formats/codecs/json.js';
import {finiteMembers} from '../records.js';
import {unlessDamaged} from '../../core/errors.js';
import type {Trainer} from '../trainer.js';
import {deepspeed} from './deepspeed.js';

export const openRlhf: Trainer = {
	...deepspeed,
	name: 'openrlhf',
	label: 'OpenRLHF',
	sharesNames: true,
	runFolders: ['_actor'],
	signature: undefined,
	recognises: ({path, names, headOf}) => names.some(name => name.endsWith('model_states.pt'))
		&& (headOf('metric.json').includes('"metric_') || /^_(?:actor|critic)$/.test(basename(dirname(path)))),
	files: [[/^metric\.json$/, 'trainer-state']],
	readRecord(save) {
		const record = deepspeed.readRecord!(save);
		const {name, value} = readMetric(save);
		if (typeof name !== 'string' || isRepeated(save, value)) {
			return record && {...record, metrics: {}};
		}

		return {...record, metrics: finiteMembers([[name, value]]), monitor: {name, mode: 'max'}, keeps: []};
	},
	resume: save => `Write ${basename(save)} into ${join(dirname(save), 'latest')}, and resume OpenRLHF.`,
};

function readMetric(save: string): {name: unknown; value: unknown} {
	const file = join(save, 'metric.json');
	const {metric_key: name, metric_value: value} = asRecord(isFile(file) && readJson(file));
	return {name, value};
}

const stepOf = (name: string): number => Number(/^(?:best_)?global_step(\d+)$/.exec(name)?.[1]);

/** It records the last evaluation's result, so a value that the save before has too was measured on other weights. */
function isRepeated(save: string, value: unknown): boolean {
	const earlier = namesIn(dirname(save)).filter(name => stepOf(name) < stepOf(basename(save)));
	const previous = earlier.toSorted((a, b) => stepOf(a) - stepOf(b)).at(-1);
	return previous !== undefined && unlessDamaged(() => readMetric(join(dirname(save), previous)))?.value === value;
}
