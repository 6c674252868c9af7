import type {ReactNode} from 'react';
import type {Job} from '../../watch/jobs/job.js';
import {describeJob, lookOf} from '../job-text.js';
import {Paragraph} from './note.js';

/** Stands in for a job's result: how far the job has got, or why it failed. */
export function JobProgress({job}: {job: Job | undefined}): ReactNode {
	return job && <Paragraph bullet={lookOf(job).glyph} style={lookOf(job).style}>{describeJob(job)}</Paragraph>;
}
