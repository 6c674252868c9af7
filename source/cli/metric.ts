import {type Command, InvalidArgumentError} from 'commander';
import {UserError, codeOf, messageOf} from '../core/errors.js';
import {entryAt} from '../runs/entries.js';
import {loadSave} from '../runs/read-run.js';
import {problemsOf} from '../runs/status.js';
import {stateDirectory} from '../runs/ledger/directory.js';
import {recordMetrics} from '../runs/ledger/metrics.js';
import {saveAt} from '../runs/ledger/verdicts.js';
import {realPath} from '../storage/files.js';
import {basename, dirname} from '../storage/location.js';
import {notACheckpoint} from '../saves/foreign.js';
import {enclosingSave} from '../saves/names.js';
import {type JsonFlag, path} from './flags/common.js';
import {printResult} from './output/print.js';

type Metrics = Record<string, number>;

export const examples = [
	'ckptop metric run/checkpoint-2000 mmlu=0.642 gsm8k=0.571',
	'ckptop watch run --on-ok \'ckptop metric "$CKPTOP_PATH" accuracy=$(python eval.py "$CKPTOP_PATH")\'',
];

export function define(command: Command): void {
	command
		.argument('<checkpoint>', 'the checkpoint that was evaluated', path)
		.argument('<results...>', 'each as NAME=VALUE', addResult)
		.action(record);
}

function addResult(text: string, earlier: Metrics = {}): Metrics {
	const [, name, value] = /^\s*([^=]*[^=\s])\s*=\s*(\S+)\s*$/.exec(text) ?? [];
	if (name === undefined || !Number.isFinite(Number(value))) {
		throw new InvalidArgumentError('Write a result as NAME=VALUE with a finite number, such as accuracy=0.87.');
	}

	return {...earlier, [name]: Number(value)};
}

async function record(checkpoint: string, metrics: Metrics, flags: JsonFlag): Promise<void> {
	const located = saveAt(checkpoint);
	const save = located === undefined ? undefined : await loadSave(await entryAt(enclosingSave(located)));
	if (!save) {
		throw notACheckpoint(checkpoint);
	}

	const weightsStamp = save.metadata?.weightsStamp;
	if (weightsStamp === undefined) {
		const message = `${save.path} cannot be read, so nothing was recorded. ${problemsOf(save)[0] ?? ''}`;
		throw new UserError('unreadable-checkpoint', message, {path: save.path});
	}

	// A link such as last.ckpt is followed, so that the result stays with the weights when the link moves on.
	const realSave = realPath(save.path);
	try {
		await recordMetrics(dirname(realSave), {name: basename(realSave), weightsStamp, metrics});
	} catch (error) {
		const message = `The result could not be stored in ${stateDirectory()} (${codeOf(error) ?? messageOf(error)}).`;
		throw new UserError('state-not-writable', message, {path: stateDirectory()});
	}

	const results = Object.entries(metrics).map(([name, value]) => `${name}=${value}`).join(' ');
	const {name, path: savePath} = save;
	printResult({name, path: savePath, metrics}, flags.json, () => [`Recorded ${results} for ${name}.`]);
}
