import {UsageError, UserError, codeOf, messageOf} from '../core/errors.js';
import {entryAt} from '../runs/entries.js';
import {loadSave} from '../runs/read-run.js';
import {problemsOf} from '../runs/status.js';
import {stateDirectory} from '../runs/ledger/directory.js';
import {openLedgerOf} from '../runs/ledger/ledger.js';
import {recordScore} from '../runs/ledger/scores.js';
import {saveAt} from '../runs/ledger/verdicts.js';
import {writeTimeOf} from '../runs/order.js';
import {notACheckpoint} from '../saves/foreign.js';
import {enclosingSave} from '../saves/names.js';
import {defineCommand} from './define/command.js';
import {type ValueType, types} from './define/types.js';
import {runOptions} from './shared/options.js';

type Scores = Record<string, number>;

export type MetricResult = {name: string; path: string; metrics: Scores};

const scores: ValueType<Scores, Scores> = {
	kind: 'scores',
	placeholder: 'name=value',
	list: 'words',
	parse(given: Scores | string[]) {
		const entries = Array.isArray(given)
			? given.map(word => /^\s*([^=]*[^=\s])\s*=\s*(\S+)\s*$/.exec(word)?.slice(1) ?? [])
			: Object.entries(typeof given === 'object' ? given : {});
		const isScore = (value: unknown): boolean =>
			Number.isFinite(typeof value === 'string' ? Number(value) : value);
		if (entries.length === 0 || !entries.every(([name, value]) => name !== '' && isScore(value))) {
			throw new UsageError('Write a result as NAME=VALUE with a finite number, such as accuracy=0.87.');
		}

		return Object.fromEntries(entries.map(([name, value]) => [String(name), Number(value)]));
	},
};

export const metricCommand = defineCommand({
	name: 'metric',
	summary: 'Record an evaluation result for a checkpoint',
	arguments: ['checkpoint', 'results'],
	options: {
		checkpoint: {type: types.path, isRequired: true, help: 'the checkpoint that was evaluated'},
		results: {type: scores, isRequired: true, help: 'each as NAME=VALUE'},
		keptDir: runOptions.keptDir,
	},
	examples: [
		'ckptop metric run/checkpoint-2000 mmlu=0.642 gsm8k=0.571',
		'ckptop watch run --on-ok \'ckptop metric "$CKPTOP_PATH" accuracy=$(python eval.py "$CKPTOP_PATH")\'',
	],
	async run({checkpoint, results: metrics, keptDir}, context): Promise<MetricResult> {
		const located = saveAt(checkpoint);
		const save = located === undefined ? undefined : await loadSave(await entryAt(enclosingSave(located)));
		if (!save) {
			throw notACheckpoint(checkpoint);
		}

		const identity = save.metadata?.identity;
		if (identity === undefined) {
			const message = `${save.path} cannot be read, so nothing was recorded. ${problemsOf(save)[0] ?? ''}`;
			throw new UserError('unreadable-checkpoint', message, {path: save.path});
		}

		try {
			const {ledger, key} = await openLedgerOf({path: save.path, identity, writtenAt: writeTimeOf(save)});
			await recordScore(ledger, key, {metrics, signature: save.verdict?.signature});
		} catch (error) {
			const message = `The result could not be stored in ${stateDirectory()} (${codeOf(error) ?? messageOf(error)}).`;
			throw new UserError('state-not-writable', message, {path: stateDirectory()});
		}

		// A pin carries its scores to other machines.
		const {addScores, findPinOf} = await import('../runs/retention/pin/record.js');
		await findPinOf(save, keptDir).then(async pin => pin && addScores(pin, metrics)).catch((error: unknown) => {
			context.warn(`The result is recorded, but not in the checkpoint's pin. ${messageOf(error)}`);
		});
		return {name: save.name, path: save.path, metrics};
	},
});
