import {pinCommand} from '../../../api/pin.js';
import {verifyCommand} from '../../../api/verify.js';
import {plural} from '../../../core/text.js';
import {isGood} from '../../../runs/rows.js';
import type {Status} from '../../../runs/status.js';
import {nameWithPlace} from '../../../runs/wording.js';
import {jobArguments} from '../../../watch/jobs/arguments.js';
import {type Job, hasEnded} from '../../../watch/jobs/job.js';
import {Dialog} from '../../components/dialog.js';
import {Paragraph} from '../../components/text.js';
import type {Services} from '../../context.js';
import {AverageForm} from '../../forms/average-form.js';
import {ExportForm} from '../../forms/export-form.js';
import {ReshardWizard} from '../../forms/reshard-wizard.js';
import type {Binding} from '../../input/keymap.js';
import {type ActionTarget, lastGoodOf, optionsForRun, spansRuns, targetOf, targetsBefore} from '../../targets.js';
import {styles} from '../../theme.js';
import {DiffScreen} from '../diff-screen.js';
import {DeleteDialog} from './delete-dialog.js';

type ActionName = 'export' | 'reshard' | 'average' | 'diff' | 'verify' | 'pin' | 'delete';

const incomplete: Status[] = ['writing', 'stalled', 'husk'];
const statusWords: Partial<Record<Status, string>> = {writing: 'still being written', husk: 'a husk'};

/** Why an action cannot take these checkpoints: there are none, or one has a status in `refused`. */
function whyUnfit(targets: ActionTarget[], refused: Status[], checked = targets): string | undefined {
	if (targets.length === 0) {
		return 'There is no checkpoint to act on.';
	}

	const unfit = checked.find(({status}) => refused.includes(status));
	return unfit && `${unfit.label} is ${statusWords[unfit.status] ?? unfit.status}.`;
}

/** Why the run's files may not be pinned or deleted. */
function whyLocked({options}: Services, targets: ActionTarget[]): string | undefined {
	if (options.readOnly) {
		return 'Pin and delete are off: ckptop was started with --read-only.';
	}

	const isInRepository = targets.some(({save}) => save.kind === 'manifest');
	return isInRepository
		? 'The versions of a forge repository share their shards, so none is pinned or deleted.'
		: undefined;
}

function whyInUse({watch}: Services, targets: ActionTarget[]): string | undefined {
	const paths = new Set(targets.map(({save}) => save.path));
	const job = watch.getSnapshot()!.jobs.find(each => !hasEnded(each) && each.reads.some(path => paths.has(path)));
	return job && `A job needs it: ${job.kind} ${job.subject}. Cancel that first (J).`;
}

const hasPin = ({pin, save}: ActionTarget): boolean => pin !== undefined || save.isPin === true;

/** The watcher keeps the verdicts of the run's own saves. That of a pin is the result of its job. */
function verify({watch}: Services, {save, label}: ActionTarget): void {
	if (save.isPin) {
		const argv = jobArguments(verifyCommand, {src: save.path}, watch.options);
		watch.addJob({kind: 'verify', subject: label, argv, reads: [save.path]});
	} else {
		watch.verify(save.path);
	}
}

/** The keys that act on checkpoints. `targets` are the marked ones, or else the one under the cursor. */
export function checkpointActions(
	services: Services,
	targets: ActionTarget[],
	{keepsMarks = false} = {},
): Record<ActionName, Binding> {
	const {store} = services;
	const withEarlier = (count: number): ActionTarget[] =>
		targets.length === 1 ? [...targetsBefore(targets[0]!, count), ...targets] : targets;
	const averaged = withEarlier(2);
	const pair = targets.length === 1 ? averaged.slice(-2) : targets;
	const unpinned = targets.filter(target => !hasPin(target));
	const notOne = targets.length > 1 ? 'Reshard takes one checkpoint. U clears the marks.' : undefined;
	const tooFew = averaged.length < 2 ? 'Mark two or more with space.' : undefined;
	const noPair = pair.length === 2 ? undefined : 'Diff takes two marked, or one that has another before it.';
	const severalRuns = spansRuns(targets) ? 'The marks are in several runs. Delete from one at a time.' : undefined;
	const onlyPin = targets.some(({save}) => save.isPin) ? 'Only its pin is left. p releases that.' : undefined;

	return {
		export: {
			keys: ['e'],
			hint: 'export',
			help: 'export to Hugging Face safetensors, or another format',
			disabled: whyUnfit(targets, [...incomplete, 'corrupt']),
			run() {
				store.open(<ExportForm targets={targets}/>);
			},
		},
		reshard: {
			keys: ['s'],
			hint: 'reshard',
			help: 'reshard to another world size',
			disabled: notOne ?? whyUnfit(targets, [...incomplete, 'corrupt']),
			run() {
				store.open(<ReshardWizard target={targets[0]!}/>);
			},
		},
		average: {
			keys: ['a'],
			hint: 'average',
			help: 'average or merge the marked, or this and the two before',
			disabled: whyUnfit(targets, [...incomplete, 'corrupt', 'non-finite']) ?? tooFew,
			run() {
				store.open(<AverageForm targets={averaged}/>);
			},
		},
		diff: {
			keys: ['d'],
			hint: 'diff',
			help: 'diff two marked, or this with the one before',
			disabled: whyUnfit(targets, incomplete) ?? noPair,
			run() {
				store.open(<DiffScreen pair={pair}/>);
			},
		},
		verify: {
			keys: ['v'],
			hint: 'verify',
			help: 'verify again, reading every byte',
			disabled: whyUnfit(targets, ['writing', 'husk']),
			run() {
				for (const target of targets.toReversed()) {
					verify(services, target);
				}

				store.clearMarks();
			},
		},
		pin: {
			keys: ['p'],
			hint: 'pin',
			help: 'pin: keep a copy out of rotation; again to release',
			disabled: whyLocked(services, targets) ?? whyUnfit(targets, incomplete, unpinned),
			run() {
				void togglePins(services, targets);
				if (!keepsMarks) {
					store.clearMarks();
				}
			},
		},
		delete: {
			keys: ['x'],
			hint: 'delete',
			help: 'delete, after showing what prune would do',
			disabled: whyLocked(services, targets) ?? whyUnfit(targets, ['writing']) ?? severalRuns ?? onlyPin,
			run() {
				// Checked on the key press, since this screen does not render when the jobs change.
				const use = whyInUse(services, targets);
				if (use === undefined) {
					store.open(<DeleteDialog targets={targets}/>);
				} else {
					store.showMessage(use, styles.caution);
				}
			},
		},
	};
}

/**
The actions while the cursor follows a save that is still being written: they take the last good one, and say so.
Deleting and releasing a pin are never redirected, since they would remove something that the user did not choose.
*/
export function actionsWhileWriting(services: Services, targets: ActionTarget[]): Record<ActionName, Binding> {
	const actions = checkpointActions(services, targets);
	const {run, label} = targets[0]!;
	const newest = run.rows.find(row => isGood(row));
	const divergence = newest?.trouble?.kind === 'diverged' ? newest.trouble : undefined;
	const earlier = (divergence ?? newest?.suspicion) ? lastGoodOf(run, divergence) : undefined;
	const good = earlier ?? newest;
	if (!good) {
		return actions;
	}

	const standIn = checkpointActions(services, [targetOf(run, good)]);
	const cause = divergence ? 'divergence' : 'anomaly';
	const taken = earlier ? `${nameWithPlace(good.save)}, from before the ${cause}` : good.save.name;
	const announced = (binding: Binding): Binding => ({
		...binding,
		run(key) {
			binding.run(key);
			services.store.showMessage(`Took ${taken}: ${label} is still being written.`, styles.caution);
		},
	});
	const alreadyPinned = `${good.save.name} is pinned already, and ${label} is still being written.`;
	return {
		export: announced(standIn.export),
		reshard: announced(standIn.reshard),
		average: announced(standIn.average),
		diff: announced(standIn.diff),
		verify: announced(standIn.verify),
		pin: good.pin ? {...standIn.pin, disabled: alreadyPinned} : announced(standIn.pin),
		delete: actions.delete,
	};
}

/** Pins those of the checkpoints that have no pin. If all have one, it releases them. */
async function togglePins(services: Services, targets: ActionTarget[]): Promise<void> {
	const {store} = services;
	const unpinned = targets.filter(target => !hasPin(target));
	if (unpinned.length > 0) {
		await runJobs(services, unpinned, {});
		return;
	}

	// The command refuses to release a save's only copy without `yes`. Ask the user about those.
	const jobs = await runJobs(services, targets, {undo: true});
	const lastCopies = targets.filter((_, index) => jobs[index]!.errorCode === 'only-copy');
	if (lastCopies.length > 0) {
		store.open(<ReleaseDialog targets={lastCopies} services={services}/>);
	}
}

function ReleaseDialog({targets, services}: {targets: ActionTarget[]; services: Services}) {
	const subject = targets.length === 1 ? targets[0]!.label : plural(targets.length, 'checkpoint');
	return (
		<Dialog
			title='release'
			question={`Delete the only copy of ${subject}? This cannot be undone.`}
			action='Delete'
			onConfirm={() => {
				void runJobs(services, targets, {undo: true, yes: true});
			}}
		>
			{targets.map(target => <Paragraph key={target.label}>{describeRunsCopy(target)}</Paragraph>)}
		</Dialog>
	);
}

function describeRunsCopy({label, save, pin, status}: ActionTarget): string {
	if (save.isPin) {
		return `The run no longer has ${label}.`;
	}

	if (pin === 'stale') {
		return `${label} in the run is a later save than the pinned one.`;
	}

	return status === 'ok' ? `${label} in the run is not known to be the same.` : `${label} in the run is ${status}.`;
}

type PinFlags = {undo?: boolean; yes?: boolean};

async function runJobs({watch}: Services, targets: ActionTarget[], flags: PinFlags): Promise<Job[]> {
	return Promise.all(targets.map(async ({save, label, run}) => {
		const argv = jobArguments(pinCommand, {src: save.path, ...flags}, optionsForRun(watch.options, run));
		const kind = flags.undo ? 'unpin' : 'pin';
		return watch.addJob({kind, subject: label, argv, reads: [save.path]}).ended;
	}));
}
