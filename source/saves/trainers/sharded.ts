import {pythonString} from '../../core/text.js';
import {asRecord, readJson} from '../../formats/codecs/json.js';
import {manifestName} from '../../formats/sharded/manifest.js';
import {isFile} from '../../storage/files.js';
import {join} from '../../storage/location.js';
import {finiteMembers} from '../records.js';
import type {Trainer} from '../trainer.js';

export const shardedTrainer: Trainer = {
	name: 'sharded',
	label: 'a trainer that writes the sharded format',
	saveName: /^micro_(?<step>\d+)$/,
	signature: /^weights_rank\d+\.safetensors$/,
	isConvention: true,
	markers: [manifestName],
	readRecord(save) {
		const manifest = join(save, manifestName);
		const {metrics} = asRecord(isFile(manifest) && readJson(manifest));
		return {metrics: finiteMembers(Object.entries(asRecord(metrics))), keeps: []};
	},
	nameFor: step => `micro_${step}`,
	resume: ({path}) => ({
		flags: ['--resume', path],
		python: `step = sharded_checkpoint.load(Path(${pythonString(path)}), model, optimizer)`,
	}),
};
