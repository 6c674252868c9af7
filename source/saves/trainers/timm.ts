// Timm's train.py. `last.pth.tar` and `model_best.pth.tar` are hard links to numbered saves.
import {dirname, join} from '../../storage/location.js';
import {attribute, lookUp} from '../../formats/codecs/pickle/values.js';
import {curvesInTable, finiteMembers, hyperparametersIn, readTable, renameCurves} from '../records.js';
import {readSavedState} from '../saved-state.js';
import type {Trainer, Curves} from '../trainer.js';
import {isFile} from '../../storage/files.js';

const runFiles = ['summary.csv', 'args.yaml'];

const tableOf = (save: string) => readTable(join(dirname(save), 'summary.csv'));

export const timm: Trainer = {
	name: 'timm',
	label: 'timm',
	saveName: /^checkpoint-(?<numbered>\d+)\.pth\.tar$/,
	sharesNames: true,
	// Its pickle begins with these keys. Before 1.0 the weights came third, as they do in PyTorch's ImageNet example.
	recognises: ({path, headOf}) => /epoch.{1,24}arch/s.test(headOf(''))
		&& (/arch.{1,120}optimizer/s.test(headOf('')) || runFiles.some(name => isFile(join(dirname(path), name)))),
	readRecord(save, known) {
		const state = known ?? readSavedState(save);
		const settings = lookUp(state?.root, 'args');
		const chosen = attribute(settings, 'eval_metric');
		const name = typeof chosen === 'string' ? `eval_${chosen}` : 'metric';
		const epoch = state?.numberOf(lookUp(state.root, 'epoch'));
		const logged = valuesAt(readCurves(save), epoch).filter(([column]) => /^(?:eval_|loss$)/.test(column));
		return {
			metrics: finiteMembers([...logged, [name, state?.numberOf(lookUp(state.root, 'metric'))]]),
			monitor: typeof chosen === 'string' ? {name, mode: chosen === 'loss' ? 'min' : 'max'} : {name},
			keeps: [],
			epoch,
			hyperparameters: hyperparametersIn(settings),
		};
	},
	readCurves,
	logFile: save => tableOf(save).file,
	resume: ({path}) => ({flags: ['--resume', path]}),
};

function readCurves(save: string): Curves {
	return renameCurves(curvesInTable(tableOf(save), 'epoch', 0), {loss: [/^train_loss$/], learning_rate: [/^lr$/]});
}

const valuesAt = (curves: Curves, epoch: number | undefined): Array<[string, unknown]> =>
	Object.entries(curves).map(([name, points]) => [name, points.find(([at]) => at === epoch)?.[1]]);
