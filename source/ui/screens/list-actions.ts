import {formatSize, plural} from '../../text/format.js';
import {hasEnded} from '../../jobs/job.js';
import {readerArguments} from '../../jobs/command-line.js';
import {type Save, isAlias} from '../../runs/save.js';
import {type Status, isBad, isUnfinished} from '../../runs/status.js';
import type {Row} from '../../runs/rows.js';
import {averageForm} from '../forms/average.js';
import {exportForm} from '../forms/export.js';
import {reshardWizard} from '../forms/reshard.js';
import type {Binding} from '../keymap.js';
import type {Session} from '../session.js';
import {ConfirmScreen} from './confirm.js';
import {DetailsScreen} from './details.js';
import {DiffScreen} from './diff.js';

/** The row under the cursor, and what an action takes: the marks, oldest first, or else that row. */
export type Selection = {row: Row | undefined; targets: Row[]; unmark: () => void};

const incomplete: Status[] = ['writing', 'stalled', 'husk'];

/** The keys that act on checkpoints: those that open a form, then the rest. */
export function checkpointActions(session: Session, selection: Selection): [Binding[], Binding[]] {
	const {row, targets, unmark} = selection;
	const none = targets.length === 0 ? 'There is no checkpoint to act on.' : undefined;
	const refuse = (statuses: Status[], rows = targets): string | undefined => {
		const found = rows.find(({status}) => statuses.includes(status));
		return none ?? (found && `${found.save.name} is ${found.status === 'husk' ? 'a husk' : found.status.replace('writing', 'still being written')}.`);
	};

	const pair = targets.length === 1 ? [...earlier(session, targets[0]!, 1), targets[0]!] : targets;
	const inputs = targets.length === 1 ? [...earlier(session, targets[0]!, 2), targets[0]!] : targets;
	const tooFew = inputs.length < 2 ? 'Mark two or more with space.' : undefined;
	const noPair = pair.length === 2 ? undefined : 'Diff takes two marked, or one that has another before it.';
	const locked = session.options.readOnly ? 'Pin and delete are off: ckptop was started with --read-only.' : undefined;
	const inRepository = targets.some(({save}) => save.kind === 'manifest') ? 'The versions of a forge repository share their shards, so none is pinned or deleted.' : undefined;
	const action = (key: string, [hint, help]: [string, string], disabled: string | undefined, run: () => void): Binding => ({
		keys: [key], hint, help, disabled, run,
	});

	return [[
		action('e', ['export', 'export to Hugging Face safetensors'], refuse([...incomplete, 'corrupt']), () => {
			session.open(exportForm(session, targets, unmark));
		}),
		action('s', ['reshard', 'reshard to another world size'], targets.length > 1 ? 'Reshard takes one checkpoint. Esc clears the marks.' : refuse([...incomplete, 'corrupt']), () => {
			session.open(reshardWizard(session, targets[0]!, unmark));
		}),
		action('a', ['average', 'average the marked, or this and the two before'], refuse([...incomplete, 'corrupt', 'non-finite']) ?? tooFew, () => {
			session.open(averageForm(session, inputs, unmark));
		}),
	], [
		action('enter', ['details', 'details: problems, files and tensors'], row ? undefined : none ?? 'No row is shown.', () => {
			session.open(new DetailsScreen(session, row!));
		}),
		action('d', ['diff', 'diff two marked, or this with the one before'], refuse(incomplete) ?? noPair, () => {
			diff(session, pair);
		}),
		action('v', ['verify', 'verify again'], refuse(['writing', 'husk']), () => {
			for (const {save} of targets.toReversed()) {
				session.watcher.verify(save.path);
			}

			unmark();
		}),
		action('p', ['pin', 'pin: keep a copy out of rotation; again to release'], locked ?? inRepository ?? refuse(incomplete, targets.filter(({pin}) => !pin)), () => {
			togglePins(session, selection);
		}),
		action('x', ['delete', 'delete, after asking'], locked ?? inRepository ?? refuse(['writing']) ?? whyBusy(session, targets), () => {
			confirmDelete(session, selection);
		}),
	]];
}

function earlier({snapshot}: Session, row: Row, count: number): Row[] {
	const before = snapshot.rows.slice(0, snapshot.rows.findIndex(({save}) => save.path === row.save.path));
	return before.filter(({status, save}) => !isBad(status) && !isUnfinished(status) && !isAlias(save)).slice(-count);
}

function whyBusy({watcher}: Session, targets: Row[]): string | undefined {
	const job = watcher.getSnapshot()!.jobs.filter(job => !hasEnded(job)).find(({reads}) => targets.some(({save}) => reads.includes(save.path)));
	return job && `A job needs it: ${job.kind} ${job.subject}. Cancel that first (J).`;
}

function diff(session: Session, pair: Row[]): void {
	const {addJob, cancelJob, options} = session.watcher;
	const reads = pair.map(({save}) => save.path);
	const {id} = addJob({
		kind: 'diff', subject: pair.map(({save}) => save.name).join(' → '), argv: readerArguments(['diff', ...reads], options), reads,
	});
	session.open(new DiffScreen(() => session.snapshot.jobs.find(job => job.id === id)!, () => {
		cancelJob(id);
	}));
}

function togglePins(session: Session, {targets, unmark}: Selection): void {
	const {addJob, options} = session.watcher;
	const isRelease = targets.every(({pin}) => pin !== undefined);
	const flags = [...(isRelease ? ['--undo'] : []), ...(options.keptDir === undefined ? [] : ['--kept-dir', options.keptDir])];
	const run = (): void => {
		for (const {save} of targets.filter(({pin}) => isRelease || pin === undefined)) {
			addJob({
				kind: isRelease ? 'unpin' : 'pin', subject: save.name, argv: readerArguments(['pin', save.path, ...flags], options), reads: [save.path],
			});
		}

		unmark();
	};

	// Releasing is easy to undo only while the run still holds the same save, sound.
	const irreplaceable = targets.filter(({pin, status}) => isRelease && (pin === 'stale' || status !== 'ok'));
	if (irreplaceable.length === 0) {
		run();
		return;
	}

	session.open(new ConfirmScreen(session, {
		title: 'release',
		question: 'Delete the kept copy? It may be the only good one.',
		details: irreplaceable.map(({save, pin, status}) => `${save.name} in the run is ${pin === 'stale' ? 'a later save' : status}.`),
		action: 'Release',
		run,
	}));
}

const extent = ({isLink, fileSummary}: Save): string => isLink ? 'only the link' : formatSize(fileSummary?.bytes ?? 0);

function confirmDelete(session: Session, {targets, unmark}: Selection): void {
	const {addJob, options} = session.watcher;
	const names = targets.map(({save}) => save.name);
	const subject = names.length === 1 ? names[0]! : plural(names.length, 'checkpoint');
	const words = ['prune', session.snapshot.root, ...names.flatMap(name => ['--only', name]), '--yes', '--stall-after', String(options.stallAfter)];
	session.open(new ConfirmScreen(session, {
		title: 'delete',
		question: `Delete ${subject}? This cannot be undone.`,
		details: targets.map(({save, status, pin}) => `${save.name}: ${extent(save)}, ${status}${pin === 'kept' ? '; its pinned copy stays' : ''}`),
		action: 'Delete',
		run() {
			unmark();
			addJob({
				kind: 'delete', subject, argv: readerArguments(words, options), reads: [],
			});
		},
	}));
}
