import {useEffect} from 'react';
import {statAsync} from '../../storage/async-files.js';
import {Dialog} from '../components/dialog.js';
import {Paragraph} from '../components/note.js';
import {useScreen, useScreenState} from '../hooks/use-screen.js';
import {useServices} from '../hooks/use-services.js';
import type {FormJob, Preview} from './use-preview.js';

/**
Starts a form's jobs, and closes the form. The jobs never start without a plan: if `start` is called before that is
back, they start when it comes, unless the form has been changed meanwhile.
*/
export function useStart(jobs: FormJob[], preview: Preview): {start: () => void; cancelStart: () => void} {
	const {store, watch, input} = useServices();
	const {isActive, close} = useScreen();
	const [awaited, setAwaited] = useScreenState<string | undefined>('awaitedCommand', undefined);
	const command = JSON.stringify(preview.words);

	function addJobs(): void {
		close();
		store.clearMarks();
		for (const {destination: _, ...request} of jobs) {
			watch.addJob(request);
		}
	}

	async function confirmOverwrite(): Promise<void> {
		const release = input.hold();
		const existing = await existingDestinations(jobs);
		if (!release()) {
			return;
		}

		if (existing.length === 0) {
			addJobs();
			return;
		}

		store.open((
			<Dialog
				title='overwrite'
				question='Replace what is there? This cannot be undone.'
				action='Overwrite'
				onConfirm={addJobs}
			>
				{existing.map(destination => <Paragraph key={destination}>{destination}</Paragraph>)}
			</Dialog>
		));
	}

	function startNow(): void {
		if (jobs.some(({argv}) => argv.includes('--overwrite'))) {
			void confirmOverwrite();
		} else {
			addJobs();
		}
	}

	useEffect(() => {
		if (awaited !== undefined && (awaited !== command || !preview.isLoading)) {
			setAwaited(undefined);
			if (awaited === command && preview.allowsStart && isActive) {
				startNow();
			}
		}
	});

	return {
		start() {
			if (preview.allowsStart) {
				startNow();
				return;
			}

			// The cause of a refusal may have been put right in another pane.
			if (preview.refusal !== undefined) {
				preview.retry();
			}

			setAwaited(command);
		},
		cancelStart() {
			setAwaited(undefined);
		},
	};
}

async function existingDestinations(jobs: FormJob[]): Promise<string[]> {
	const found = await Promise.all(jobs.map(async ({destination}) => {
		// One that cannot be looked at may well be there.
		const stats = await statAsync(destination, {followsLinks: false}).catch(() => true);
		return stats === undefined ? [] : [destination];
	}));
	return found.flat();
}
