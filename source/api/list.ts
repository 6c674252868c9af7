import {messageOf} from '../core/errors.js';
import {listSome} from '../core/text.js';
import {openRun} from '../runs/read-run.js';
import {pathOfPin, readPins, readPinsAround} from '../runs/retention/pins.js';
import {requireRoot} from '../runs/root.js';
import {type Row, worldSizeOf} from '../runs/rows.js';
import {type Save, isResumable, stepOf} from '../runs/save.js';
import {type Status, isBad, problemsOf} from '../runs/status.js';
import {describeRow} from '../runs/wording.js';
import {dirname} from '../storage/location.js';
import {defineCommand} from './define/command.js';
import {metricOptions, pinOptions, runDirectory, runOptions} from './shared/options.js';
import {hasOwnSaves, noSavesError, runsBelow} from './shared/saves.js';

/** A save of a run. */
export type SaveResult = {
	name: string;
	path: string;
	step: number | null;
	format: string | null;
	status: Status;
	evidence: string | null;
	problem: string | null;
	/** A dead tensor, a jump in the model's norm, or the same weights as the save before. */
	anomaly: string | null;
	bytes: number | null;
	modified: string | null;
	world_size: number | null;
	/** The last that was logged at or before its step. */
	loss: number | null;
	/** The L2 norm of its weights, once it has been verified. */
	norm: number | null;
	pinned: boolean;
	resumable: boolean | null;
	adapter: boolean;
	quantisation: string | null;
	metrics: Record<string, number>;
	best: boolean;
	/** Its name with `#` for the numbers. */
	series: string | null;
	/** The other files of the same save, such as its optimizer's. */
	companions: string[];
	/** Whether it belongs to an earlier attempt at the run. */
	abandoned: boolean;
	/** Why it seems to be half copied. */
	partial_copy: string | null;
	/** This and the next three are for the versions of a forge repository. */
	tag?: string | null;
	dtype?: string | null;
	shards?: number | null;
	parent?: string | null;
};

function healthOf({save, status, anomaly}: Row): Pick<SaveResult, 'status' | 'evidence' | 'problem' | 'anomaly'> {
	return {
		status,
		evidence: status === 'ok' ? save.verdict?.evidence ?? null : null,
		problem: problemsOf(save)[0] ?? null,
		anomaly: anomaly ?? null,
	};
}

type Storage = Pick<SaveResult, 'bytes' | 'modified' | 'world_size' | 'quantisation'>;

function storageOf({fileSummary, metadata}: Save): Storage {
	return {
		bytes: fileSummary?.bytes ?? null,
		modified: fileSummary ? new Date(fileSummary.modifiedAt).toISOString() : null,
		world_size: metadata?.worldSize ?? null,
		quantisation: metadata?.quantisation ?? null,
	};
}

export function saveResult(row: Row): SaveResult {
	const {save, status} = row;
	const {name, path, metadata, verdict} = save;
	const isUseless = isBad(status) || row.ruin !== undefined;
	return {
		name,
		path,
		step: stepOf(save) ?? null,
		format: metadata?.format ?? null,
		...healthOf(row),
		...storageOf(save),
		loss: row.metrics?.['loss'] ?? metadata?.loss ?? null,
		norm: verdict?.norm ?? null,
		pinned: row.pin === 'kept' || save.isPin === true,
		resumable: isUseless ? false : isResumable(save) ?? null,
		adapter: metadata?.isAdapter === true,
		metrics: row.metrics ?? {},
		best: row.isBest === true,
		series: save.series ?? null,
		companions: save.companions,
		abandoned: row.isAbandoned === true,
		partial_copy: row.partialCopy ?? null,
		...save.kind === 'manifest' && {tag: null, dtype: null, shards: null, parent: null, ...metadata?.details},
	};
}

export type ListedSave = SaveResult & {
	/** Its status and all that is notable about it, for people. */
	summary: string;
	/** The metric that `best` goes by. */
	ranked_by: string | null;
	/** The names among `metrics` that `ckptop metric` gave. */
	recorded: string[];
	/** Where its pin is. */
	pin: string | null;
	/** If it is a pin, the run that it was pinned from. */
	from_run: string | null;
};

export const listCommand = defineCommand({
	name: 'list',
	summary: 'List a run\'s checkpoints',
	arguments: ['dir'],
	options: {
		dir: {...runDirectory, help: 'a run directory or a forge repository'},
		...metricOptions,
		...pinOptions,
		...runOptions,
	},
	examples: [
		'ckptop list run',
		'ckptop list run --metric eval_accuracy',
		'ckptop list run --json | jq -r \'.[] | select(.resumable).path\'',
	],
	async run(options, context): Promise<ListedSave[]> {
		const run = await openRun(await requireRoot(options.dir), options);
		const {root, rows, metric, recordedMetrics, orderNote, log} = run;
		const below = hasOwnSaves(run) ? {paths: []} : await runsBelow(options.dir, context);
		if (rows.length === 0 || below.paths.length > 0) {
			context.note(noSavesError(below.paths.length > 0 ? options.dir : root, below).message);
		}

		const around = await readPinsAround(run.ledger.root);
		const folders = new Set(around.map(pin => dirname(pathOfPin(pin))).filter(path => path !== run.ledger.root));
		if (folders.size > 0) {
			context.note(`Where another run had taken the name, pins are in ${listSome([...folders])}.`);
		}

		const saves = rows.map(({save}) => save).filter(({isPin}) => !isPin);
		const pins = await readPins(root, saves, options.keptDir).catch((error: unknown) => {
			context.warn(`It is not known which checkpoints are pinned. ${messageOf(error)}`);
		});
		context.warn(orderNote, log.problem);
		const worldSize = worldSizeOf(rows);
		return rows.map(row => {
			const {path, isPin, origin} = row.save;
			const pin = pins?.get(row.save);
			row.pin = pin?.state;
			return {
				...saveResult(row),
				summary: describeRow(row, worldSize),
				ranked_by: metric?.name ?? null,
				recorded: recordedMetrics.filter(name => row.metrics?.[name] !== undefined),
				pin: pin?.state === 'kept' ? pin.path : (isPin ? path : null),
				from_run: origin?.run ?? null,
			};
		});
	},
});
