// Ultralytics pickles the EMA of its model whole. When training ends, it strips the optimizer from last.pt and best.pt.
import {pythonString} from '../../core/text.js';
import {dirname, join} from '../../storage/location.js';
import {asDict, lookUp} from '../../formats/codecs/pickle/values.js';
import {curvesInTable, finiteMembers, hyperparametersIn, readTable, renameCurves} from '../records.js';
import {readSavedState} from '../saved-state.js';
import type {Trainer} from '../trainer.js';

const tableOf = (save: string) => readTable(join(dirname(dirname(save)), 'results.csv'));

export const ultralytics: Trainer = {
	name: 'ultralytics',
	label: 'ultralytics',
	saveName: /^epoch(?<numbered>\d+)\.pt$/,
	sharesNames: true,
	runFolders: ['weights'],
	recognises: ({headOf}) => /best_fitness|cultralytics\./.test(headOf('')),
	savesModules: true,
	hasOwnNames: () => true,
	readRecord(save, known) {
		const state = known ?? readSavedState(save);
		const results = [...asDict(lookUp(state?.root, 'train_metrics')) ?? []];
		const epoch = state?.numberOf(lookUp(state.root, 'epoch'));
		return {
			metrics: finiteMembers(results.map(([name, value]) => [name as string, state!.numberOf(value)])),
			monitor: {name: 'fitness', mode: 'max'},
			keeps: [],
			epoch: epoch === -1 ? undefined : epoch,
			isFinished: epoch === -1,
			hyperparameters: hyperparametersIn(lookUp(state?.root, 'train_args')),
		};
	},
	// The log counts epochs from 1, and the saves' names from 0.
	readCurves: save => renameCurves(curvesInTable(tableOf(save), 'epoch', -1), {
		loss: [/^train\/loss$/, /^train\/\w+_loss$/],
		learning_rate: [/^lr\/pg0$/],
	}),
	logFile: save => tableOf(save).file,
	resume: ({path}) => ({python: `YOLO(${pythonString(path)}).train(resume=True)`}),
};
