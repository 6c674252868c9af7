import {Box} from 'ink';
import {type ReactNode, useState} from 'react';
import {formatDuration, formatSize, plural} from '../../core/text.js';
import {type Job, hasEnded} from '../../watch/jobs/job.js';
import {
	CommandLine, type WriterResult, copyKey, describeJob, destinationOf, lookOf, useJobSubject, writerResultOf,
} from '../components/job-status.js';
import {ListView} from '../components/list.js';
import {Page, TextPage} from '../components/page.js';
import {SmallTable} from '../components/small-table.js';
import {Note, Notes, Paragraph} from '../components/text.js';
import {useServices} from '../context.js';
import {useLayout} from '../hooks/layout.js';
import {useList} from '../hooks/list.js';
import {useJob, useSnapshot} from '../hooks/snapshot.js';
import type {Keymap} from '../input/keymap.js';
import {type Column, keepEnds} from '../layout/columns.js';
import {oneLine} from '../layout/text.js';
import {DiffResult} from './diff-screen.js';

const columnsFor = (subjectOf: (job: Job) => string): Array<Column<Job>> => [
	{title: 'JOB', text: job => job.kind},
	{title: 'CHECKPOINT', text: subjectOf, minWidth: 12, shorten: keepEnds},
	{
		title: 'STATE',
		text: job => `${lookOf(job).glyph} ${oneLine(describeJob(job))}`,
		style: job => lookOf(job).style,
		minWidth: 12,
	},
];

const keyOf = ({id}: Job): string => String(id);

/** The jobs that run or wait, then those that have ended, newest first. */
export function JobsScreen(): ReactNode {
	const services = useServices();
	const {store, watch} = services;
	const {contentWidth} = useLayout();
	const jobs = useSnapshot(snapshot => snapshot.jobs);
	const subjectOf = useJobSubject();
	const active = jobs.filter(job => !hasEnded(job));
	const ended = jobs.filter(job => hasEnded(job));

	// The user has most likely come for a job of their own.
	const [lastOwn] = useState(() => jobs.findLast(job => !job.isAutomatic));
	const list = useList({items: [...active, ...ended.toReversed()], keyOf, initialKey: lastOwn && keyOf(lastOwn)});
	const job = list.selected;
	const noJob = job ? undefined : 'There are no jobs.';

	const keymap: Keymap = [
		...list.keymap,
		{
			keys: ['enter'],
			help: 'its result or error, and its command line',
			hint: 'details',
			disabled: noJob,
			run() {
				store.open(<JobDetails openedWith={job!}/>);
			},
		},
		{
			keys: ['x'],
			help: 'cancel it; its destination stays as it was',
			hint: 'cancel',
			disabled: job && hasEnded(job) ? 'That job has ended.' : noJob,
			run() {
				watch.cancelJob(job!.id);
			},
		},
		job !== undefined && copyKey(services, [job]),
	];

	return (
		<Page title='jobs' corner={`${active.length} of ${jobs.length} active`} keymap={keymap} mouse={list}>
			<ListView list={list} columns={columnsFor(subjectOf)} width={contentWidth} placeholder='No jobs yet.'/>
		</Page>
	);
}

function JobDetails({openedWith}: {openedWith: Job}): ReactNode {
	const services = useServices();
	// The queue forgets old jobs.
	const job = useJob(openedWith.id) ?? openedWith;
	const subject = useJobSubject()(job);
	if (job.kind === 'diff') {
		return <DiffResult subject={subject} job={job}/>;
	}

	const {glyph, style} = lookOf(job);
	const written = writerResultOf(job);
	const dst = destinationOf(job);
	const state = job.state === 'done' && dst !== undefined ? `done, in ${dst}` : describeJob(job);
	return (
		<TextPage title={`${job.kind} ${subject}`} frameKeys={[copyKey(services, [job])]}>
			<Paragraph bullet={glyph} style={{...style, bold: true}}>{state}</Paragraph>
			{written && <Receipt {...written}/>}
			<Notes variant='warning' messages={job.warnings}/>
			<Box marginTop={1} flexDirection='column'><CommandLine argv={job.argv}/></Box>
		</TextPage>
	);
}

function Receipt({tensors, bytes, seconds, components = {}, notes, ...load}: WriterResult): ReactNode {
	const loading = [load.load_flags?.join(' '), load.load_python, load.load_note].filter(Boolean).join('\n');
	return (
		<>
			<Paragraph bullet=' '>
				{`${plural(tensors, 'tensor')}, ${formatSize(bytes)}, in ${formatDuration(seconds)}`}
			</Paragraph>
			<SmallTable titles={['component', 'result']} rows={Object.entries(components)}/>
			<Notes variant='info' messages={notes}/>
			{loading !== '' && <Note variant='info'>{`To load it:\n${loading}`}</Note>}
		</>
	);
}
