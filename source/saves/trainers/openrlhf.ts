// OpenRLHF saves through DeepSpeed. For PPO, `_actor` and `_critic` are each a run of DeepSpeed's.
import {isDirectory, isFile, namesIn} from '../../storage/files.js';
import {basename, dirname, join} from '../../storage/location.js';
import {asRecord, readJson, readText} from '../../formats/codecs/json.js';
import {finiteMembers} from '../records.js';
import {unlessDamaged} from '../../core/errors.js';
import type {ResumeFacts, SaveToResume} from '../resume-facts.js';
import type {Trainer} from '../trainer.js';
import {deepspeedTrainer} from './deepspeed.js';

export const openRlhf: Trainer = {
	...deepspeedTrainer,
	name: 'openrlhf',
	label: 'OpenRLHF',
	sharesNames: true,
	runFolders: ['_actor'],
	signature: undefined,
	recognises: ({path, names, headOf}) => names.some(name => name.endsWith('model_states.pt'))
		&& (headOf('metric.json').includes('"metric_') || /^_(?:actor|critic)$/.test(basename(dirname(path)))),
	files: [[/^metric\.json$/, 'trainer-state']],
	readRecord(save) {
		const record = deepspeedTrainer.readRecord!(save);
		const {name, value} = readMetric(save);
		if (typeof name !== 'string' || isRepeated(save, value)) {
			return record && {...record, metrics: {}};
		}

		return {...record, metrics: finiteMembers([[name, value]]), monitor: {name, mode: 'max'}, keeps: []};
	},
	twinRunOf: run => basename(run) === '_actor' ? join(dirname(run), '_critic') : undefined,
	resumesInPlace: true,
	resume,
};

/** It takes no step, only a directory. Where `latest` is missing there, it starts that model afresh. */
function resume({path, source, isTracked, isUniversal}: SaveToResume): ResumeFacts {
	const [run, name] = [dirname(path), basename(path)];
	const trackerName = isUniversal ? 'latest_universal' : 'latest';
	const first = isTracked ? [] : [`Write ${name} into ${join(run, trackerName)}.`];

	const critic = path === source ? openRlhf.twinRunOf!(run) : undefined;
	if (critic !== undefined && isDirectory(critic)) {
		const tracker = join(critic, trackerName);
		if (!isDirectory(join(critic, name))) {
			first.push(`${critic} has no ${name}, so the critic would be of another step. Choose another save.`);
		} else if (!isFile(tracker) || readText(tracker).trim() !== name) {
			first.push(`Write ${name} into ${tracker}, for the critic.`);
		}
	}

	const directory = /^_(?:actor|critic)$/.test(basename(run)) ? dirname(run) : run;
	const flags = ['--ckpt.load_enable', '--ckpt.path', directory, ...isUniversal ? ['--ds.use_universal_ckpt'] : []];
	return {flags, first};
}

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
