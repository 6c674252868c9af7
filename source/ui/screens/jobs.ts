import {formatSize, plural} from '../../text/format.js';
import {formatCommandLine} from '../../jobs/command-line.js';
import {formatDuration} from '../../jobs/throughput.js';
import {type Job, hasEnded} from '../../jobs/queue.js';
import {type Column, layOut} from '../draw/columns.js';
import {
	bold, caution, dim, inverse, plain,
} from '../draw/style.js';
import {drawTable} from '../draw/table.js';
import {
	type Size, oneLine, pad, paragraph,
} from '../draw/text.js';
import type {Binding} from '../keymap.js';
import type {Screen} from '../screen.js';
import type {Session} from '../session.js';
import {Cursor} from './cursor.js';
import {DiffScreen} from './diff.js';
import {describeJob, jobLook, resultOf} from './job-text.js';
import {type Page, pageScreen} from './pager.js';

const columns: Array<Column<Job>> = [
	{title: 'JOB', cell: job => job.kind},
	{
		title: 'CHECKPOINT', cell: job => job.subject, least: 12, cut: 'start',
	},
	{
		title: 'STATE', cell: job => `${jobLook(job).glyph} ${oneLine(describeJob(job))}`, style: job => jobLook(job).style, least: 12,
	},
];

/** What is running and waiting, then what has ended, newest first. */
export class JobsScreen implements Screen {
	corner = '';
	private readonly session: Session;
	private readonly cursor: Cursor<Job>;

	constructor(session: Session) {
		this.session = session;
		this.cursor = new Cursor(() => [...session.activeJobs, ...session.snapshot.jobs.filter(job => hasEnded(job)).toReversed()], job => job.id);
		// The user has most likely come for a job of their own.
		const own = session.snapshot.jobs.findLast(job => !job.isAutomatic);
		this.cursor.move(Math.max(0, this.cursor.view(Infinity).items.indexOf(own!)));
	}

	get title(): string {
		return 'jobs';
	}

	bindings(): Binding[] {
		const job = this.cursor.item;
		const none = job ? undefined : 'There are no jobs.';
		return [
			...this.cursor.bindings(),
			{
				keys: ['enter'], help: 'its result or error, and its command line', hint: 'details', disabled: none, run: () => {
					this.session.open(job!.kind === 'diff' ? new DiffScreen(job!) : pageScreen(`${job!.kind} ${job!.subject}`, width => report(job!, width)));
				},
			},
			{
				keys: ['x'], help: 'cancel it; its destination stays as it was', hint: 'cancel', disabled: job && hasEnded(job) ? 'That job has ended.' : none, run: () => {
					this.session.watcher.cancelJob(job!.id);
				},
			},
		];
	}

	draw({width, height}: Size): string[] {
		const {items, count} = this.cursor.view(height - 1);
		const current = this.cursor.item;
		const {header, line} = layOut(columns, items, width - 2);
		this.corner = `${this.session.activeJobs.length} of ${count} active`;
		return count === 0 ? [dim('No jobs yet.')] : [`  ${header}`, ...items.map(job => job === current ? inverse(pad(`▸ ${line(job, true)}`, width)) : `  ${line(job)}`)];
	}
}

function report(job: Job, width: number): Page {
	const {glyph, style} = jobLook(job);
	const {dst, tensors, bytes, seconds, components = {}, notes = []} = resultOf(job);
	const receipt = Object.entries(components);
	const figures = typeof tensors === 'number' && bytes !== undefined ? [`${plural(tensors, 'tensor')}, ${formatSize(bytes)}, in ${formatDuration(seconds ?? 0)}`] : [];
	return {
		lines: [
			...paragraph(dst === undefined ? describeJob(job) : `done, in ${dst}`, width, text => bold(style(text)), `${glyph} `),
			...figures.flatMap(text => paragraph(text, width, plain, '  ')),
			...drawTable(['component', 'result'], receipt, width),
			...notes.flatMap(note => paragraph(note, width, plain, '· ')),
			...job.warnings.flatMap(warning => paragraph(warning, width, caution, '▲ ')),
			'',
			...paragraph(formatCommandLine([...job.argv]), width, dim, '$ '),
		],
	};
}
