// NeMo-RL saves each model through DCP, Automodel or Megatron. Megatron's inner folder is always iter_0000000.
import {listSome} from '../../core/text.js';
import {isFile, namesIn} from '../../storage/files.js';
import {basename, dirname, join} from '../../storage/location.js';
import {asRecord, readJson} from '../../formats/codecs/json.js';
import {finiteMembers, hyperparametersIn, readYaml} from '../records.js';
import {hydraOverride} from '../resume-facts.js';
import type {TrainerRecord, Trainer} from '../trainer.js';
import {megatron} from './megatron.js';

export const nemoRl: Trainer = {
	name: 'nemo-rl',
	label: 'NeMo-RL',
	saveName: /^step_(?<step>\d+)$/,
	sharesNames: true,
	signature: /^policy\/weights(?:\/|$)/,
	files: [
		[/^(?:training_info\.json|config\.yaml|(?:replay_buffer|rollouts|replacement_reserve)\.pt)$/, 'trainer-state'],
		[/^train_dataloader(?:_\w+)?\.pt$/, 'dataloader'],
		...megatron.files!,
	],
	folders: [
		[/^(?:policy|value|weights|model|consolidated|iter_\d+)$/, 'weights'],
		[/^(?:optimizer|optim)$/, 'optimizer'],
	],
	opaqueFolders: [[/^tokenizer$/, 'tokenizer'], [/^\.hf_metadata$/, 'config']],
	modelFolders: ['policy', 'value', 'critic', 'ref'],
	weightsFolders: ['weights', 'model'],
	nestings: [/\/(?:policy|value)\/weights(?:\/model|\/iter_\d+)?$/, /(?<=\/step_\d+)\/(?:policy|value)$/],
	missingForResume: has => has(/^training_info\.json$/) ? [] : ['training_info.json'],
	readRecord,
	resumesInPlace: true,
	resume({path}) {
		const run = dirname(path);
		const later = namesIn(run).filter(name => stepOf(name) > stepOf(basename(path)));
		const advice = `Move ${listSome(later)} out of ${run}, since NeMo-RL resumes from the highest step there.`;
		return {flags: [hydraOverride('checkpointing.checkpoint_dir', run)], first: later.length > 0 ? [advice] : []};
	},
};

const stepOf = (name: string): number => Number(nemoRl.saveName.exec(name)?.[1]);

// What GRPO records until it has validated.
const noReward = -99_999_999;

/** It removes a validation's results from the record of a step at which it has not validated. */
function readRecord(save: string): TrainerRecord {
	const file = join(save, 'training_info.json');
	const members = Object.entries(asRecord(isFile(file) && readJson(file)));
	const config = asRecord(readYaml(join(save, 'config.yaml')));
	const {metric_name: name, higher_is_better: isHigherBetter} = asRecord(config['checkpointing']);
	const measured = members.filter(([key, value]) => (/^val_|:/.test(key) || key === name) && value !== noReward);
	return {
		metrics: finiteMembers(measured),
		monitor: typeof name === 'string' ? {name, mode: isHigherBetter === false ? 'min' : 'max'} : undefined,
		keeps: [],
		hyperparameters: hyperparametersIn(config),
	};
}
