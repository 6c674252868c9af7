import {useEffect, useRef} from 'react';
import {hasEnded} from '../../watch/jobs/job.js';
import {describeJob, lookOf} from '../job-text.js';
import {useServices} from './use-services.js';
import {useSnapshot} from './use-snapshot.js';

// Their results fill a screen of their own.
const silentKinds = new Set(['diff', 'history']);

/** Shows a message when a job that the user started ends. */
export function useJobMessages(): void {
	const {store} = useServices();
	const jobs = useSnapshot(snapshot => snapshot.jobs);
	const announced = useRef(new Set<number>());

	useEffect(() => {
		const ended = jobs.filter(job => hasEnded(job) && !job.isAutomatic && !silentKinds.has(job.kind));
		const news = ended.findLast(({id}) => !announced.current.has(id));
		announced.current = new Set(ended.map(({id}) => id));
		// Releasing the only copy leads to a question, not to a message.
		if (news && news.errorCode !== 'only-copy') {
			const {glyph, style} = lookOf(news);
			store.showMessage(`${glyph} ${news.kind} ${news.subject}: ${describeJob(news)}`, style);
		}
	}, [store, jobs]);
}
