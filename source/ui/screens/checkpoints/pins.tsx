import {pinArguments} from '../../../watch/jobs/command-line.js';
import type {Job} from '../../../watch/jobs/job.js';
import {plural} from '../../../core/text.js';
import {Dialog} from '../../components/dialog.js';
import {Paragraph} from '../../components/note.js';
import type {Services} from '../../context.js';
import type {Target} from '../../targets.js';

/** Pins those of the checkpoints that have no pin. If all have one, it releases them. */
export async function togglePins(services: Services, targets: Target[]): Promise<void> {
	const {store} = services;
	const unpinned = targets.filter(({pin}) => pin === undefined);
	store.clearMarks();
	if (unpinned.length > 0) {
		await runJobs(services, unpinned, {});
		return;
	}

	// The command knows best whether the run still holds the same save. If not, it refuses unless it is told yes.
	const jobs = await runJobs(services, targets, {undo: true});
	const lastCopies = targets.filter((_, index) => jobs[index]!.errorCode === 'only-copy');
	if (lastCopies.length > 0) {
		store.open(<ReleaseDialog targets={lastCopies} services={services}/>);
	}
}

function ReleaseDialog({targets, services}: {targets: Target[]; services: Services}) {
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

function describeRunsCopy({label, pin, status}: Target): string {
	if (pin === 'stale') {
		return `${label} in the run is a later save than the pinned one.`;
	}

	return status === 'ok' ? `${label} in the run is not known to be the same.` : `${label} in the run is ${status}.`;
}

async function runJobs({watch}: Services, targets: Target[], flags: {undo?: boolean; yes?: boolean}): Promise<Job[]> {
	return Promise.all(targets.map(async ({save, label}) => {
		const argv = pinArguments({source: save.path, ...flags}, watch.options);
		const kind = flags.undo ? 'unpin' : 'pin';
		const job = await watch.addJob({kind, subject: label, argv, reads: [save.path]}).ended;
		watch.rescan();
		return job;
	}));
}
