import {useEffect, useState} from 'react';
import type {Job, JobRequest} from '../../watch/jobs/job.js';
import {useServices} from './use-services.js';
import {useJob} from './use-snapshot.js';

/** Queues a job whose result the component shows. It is queued once, and cancelled if the component goes first. */
export function useOwnJob(request: JobRequest): Job | undefined {
	const {watch} = useServices();
	const [id, setId] = useState<number>();
	// The queue forgets old jobs, so the end is kept here.
	const [ended, setEnded] = useState<Job>();

	useEffect(() => {
		const added = watch.addJob(request);
		setId(added.id);
		void added.ended.then(setEnded);
		return () => {
			watch.cancelJob(added.id);
		};
	}, [watch]);

	const live = useJob(id);
	return ended ?? live;
}
