// Says which jobs failed and why, from Slurm's states and the jobs' logs.
import {readText} from '../../formats/codecs/json.js';
import {isFile} from '../../storage/files.js';
import {plural} from '../../core/text.js';
import type {PlanDirectory} from '../parts/directory.js';
import type {SlurmJobs} from './client.js';
import type {QueueEntry} from './states.js';

type Failed = {directory: PlanDirectory; jobs: SlurmJobs; missing: number[]};

const failuresShown = 5;
const errorPrefix = 'ckptop: ';

export function describeFailures({directory, jobs, missing}: Failed, entries: QueueEntry[]): string[] {
	if (missing.length === 0) {
		const state = entries.find(({job}) => job === jobs.finish)?.state;
		return [describeFailure('The finishing job', {id: jobs.finish, state, log: directory.log('finish')})];
	}

	const lines = missing.slice(0, failuresShown).map(part => {
		const state = entries.find(({job, task}) => job === jobs.array && task === String(part))?.state;
		return describeFailure(`Part ${part}`, {id: `job ${jobs.array}_${part}`, state, log: directory.log(part)});
	});
	if (missing.length > failuresShown) {
		lines.push(`${plural(missing.length - failuresShown, 'more part')} failed too.`);
	}

	return lines;
}

function describeFailure(subject: string, {id, state, log}: {id: string; state?: string; log: string}): string {
	const failure = `${subject} (${state === undefined ? id : `${id}, ${state}`}) failed`;
	if (!isFile(log)) {
		const hint = state === 'FAILED' ? ' Can the nodes write where its log should be?' : '';
		return `${failure} before it started.${hint}\n  There is no ${log}`;
	}

	const lines = readText(log).trimEnd().split('\n');
	const cause = lines.findLast(line => line.startsWith(errorPrefix))?.slice(errorPrefix.length) ?? lines.at(-1)!;
	return `${failure}${cause === '' ? '.' : `: ${cause}`}\n  Its log is ${log}`;
}
