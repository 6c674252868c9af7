import {UsageError, UserError, codeOf, messageOf} from '../core/errors.js';
import {entryAt} from '../runs/entries.js';
import {loadSave} from '../runs/read-run.js';
import {problemsOf} from '../runs/status.js';
import {stateDirectory} from '../runs/ledger/directory.js';
import type {SaveKey} from '../runs/ledger/ledger.js';
import {openLedger, openLedgerOf} from '../runs/ledger/open.js';
import {type SeenSave, readSeenSave, readSeenSaves} from '../runs/ledger/owed.js';
import {measuredSavesOf} from '../runs/ledger/saves.js';
import {recordScore} from '../runs/ledger/scores.js';
import {saveAt} from '../runs/verify-save.js';
import {writeTimeOf} from '../runs/order.js';
import {readHold} from '../runs/retention/hold/hold.js';
import {parseHoldFolder} from '../runs/retention/hold/place.js';
import {notACheckpoint} from '../saves/foreign.js';
import {enclosingSave} from '../saves/names.js';
import {basename, dirname, join} from '../storage/location.js';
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
		const bare = Array.isArray(given) ? given.find(word => /=\s*$/.test(word)) : undefined;
		if (bare !== undefined) {
			throw new UsageError(`No number follows ${bare.trim()}, as when the evaluation has printed nothing.`);
		}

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
		checkpoint: {type: types.path, isRequired: true, help: 'the checkpoint that was evaluated, even if it is gone'},
		results: {type: scores, isRequired: true, help: 'each as NAME=VALUE'},
		keptDir: runOptions.keptDir,
	},
	examples: [
		'ckptop metric run/checkpoint-2000 mmlu=0.642 gsm8k=0.571',
		'ckptop watch run --on-ok \'ckptop metric "$CKPTOP_PATH" accuracy=$(python eval.py "$CKPTOP_PATH")\'',
	],
	async run({checkpoint, results: metrics, keptDir}, context): Promise<MetricResult> {
		const {stamp, signature, ...scored} = await findScored(checkpoint);
		const {path} = scored;
		try {
			const {ledger, key} = await openLedgerOf(scored);
			await recordScore(ledger, key, {metrics, signature});
		} catch (error) {
			const cause = codeOf(error) ?? messageOf(error);
			const message = `The result could not be stored in ${stateDirectory()} (${cause}).`;
			throw new UserError('state-not-writable', message, {path: stateDirectory()});
		}

		// A pin carries its scores to other machines.
		const {addScores, findPinOf} = await import('../runs/retention/pin/record.js');
		const save = {name: basename(path), path, fileSummary: stamp === undefined ? undefined : {stamp}};
		const added = {metrics, recorded: Object.keys(metrics)};
		await findPinOf(save, keptDir).then(async pin => pin && addScores(pin, added)).catch((error: unknown) => {
			context.warn(`The result is recorded, but not in the checkpoint's pin. ${messageOf(error)}`);
		});
		return {name: basename(path), path, metrics};
	},
});

/** `path` is where the save lies, or lay, in its run. */
type Scored = {path: string; identity: string; writtenAt: number; stamp?: string; signature?: string | null};

/** An evaluation may outlast the trainer's rotation, and even the save's hold. */
async function findScored(checkpoint: string): Promise<Scored> {
	const scored = await findHeld(checkpoint) ?? await findPresent(checkpoint) ?? await findGone(checkpoint);
	if (!scored) {
		throw notACheckpoint(checkpoint);
	}

	return scored;
}

/** The path of a hold says which weights it stood for, whatever has become of them. */
async function findHeld(checkpoint: string): Promise<Scored | undefined> {
	const folder = dirname(enclosingSave(checkpoint));
	const place = parseHoldFolder(folder);
	if (!place) {
		return undefined;
	}

	const {root, identity} = place;
	const [seen, hold] = [await readSeenSave(await openLedger(root), identity), await readHold(folder)];
	const known = seen ?? (hold && {name: hold.save.name, identity, ...hold.save.fileSummary});
	return known && scoredAs(known, root);
}

async function findPresent(checkpoint: string): Promise<Scored | undefined> {
	const located = saveAt(checkpoint);
	const save = located === undefined ? undefined : await loadSave(await entryAt(enclosingSave(located)));
	const identity = save?.metadata?.identity;
	if (save && identity === undefined) {
		const message = `${save.path} cannot be read, so nothing was recorded. ${problemsOf(save)[0] ?? ''}`;
		throw new UserError('unreadable-checkpoint', message, {path: save.path});
	}

	return save && {
		path: save.path,
		identity: identity!,
		writtenAt: writeTimeOf(save),
		stamp: save.fileSummary?.stamp,
		signature: save.verdict?.signature,
	};
}

/** The last save of that name that was watched or verified. */
async function findGone(checkpoint: string): Promise<Scored | undefined> {
	const path = enclosingSave(checkpoint);
	const ledger = await openLedger(dirname(path));
	const known = [...await measuredSavesOf(ledger, []), ...await readSeenSaves(ledger)];
	const last = known.filter(({name}) => name === basename(path)).toSorted((a, b) => a.writtenAt - b.writtenAt).at(-1);
	return last && scoredAs(last, dirname(path));
}

function scoredAs({name, identity, writtenAt, stamp, verdict}: SaveKey & Partial<SeenSave>, root: string): Scored {
	return {path: join(root, name), identity, writtenAt, stamp, signature: verdict?.signature};
}
