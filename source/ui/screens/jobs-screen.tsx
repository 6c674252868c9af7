import {stripVTControlCharacters} from 'node:util';
import {Box} from 'ink';
import {type ReactNode, useState} from 'react';
import {formatDuration, formatSize, plural, printable} from '../../core/text.js';
import type {KeptWork} from '../../output/kept-work.js';
import {formatAge} from '../../runs/wording.js';
import {basename} from '../../storage/location.js';
import {type Job, hasEnded} from '../../watch/jobs/job.js';
import {Dialog} from '../components/dialog.js';
import {
	CommandLine, type WriterResult, activeJobsOf, copyKey, describeJob, describeKeptWork, destinationOf, lookOf,
	nameOfKeptWork, useJobSubject, writerResultOf,
} from '../components/job-status.js';
import {ListView} from '../components/list.js';
import {Page, TextPage} from '../components/page.js';
import {ResumeView, copyFlagsKey} from '../components/resume-view.js';
import {Note, Notes, Paragraph} from '../components/text.js';
import {type Services, useScreen, useServices} from '../context.js';
import {useLayout} from '../hooks/layout.js';
import {useList} from '../hooks/list.js';
import {useJob, useNow, useSnapshot} from '../hooks/snapshot.js';
import type {Binding, Keymap} from '../input/keymap.js';
import {type Column, keepEnds} from '../layout/columns.js';
import {oneLine, truncate} from '../layout/text.js';
import {styles} from '../theme.js';
import {DiffResult} from './diff-screen.js';

// Several hooks differ only in their commands.
const nameOf = ({kind, shellCommand}: Job): string =>
	shellCommand === undefined ? kind : truncate(`${kind} ${printable(shellCommand)}`, 28);

type Item = Job | KeptWork;

const isJob = (item: Item): item is Job => 'id' in item;

const columnsFor = (subjectOf: (job: Job) => string): Array<Column<Item>> => [
	{title: 'JOB', text: item => isJob(item) ? nameOf(item) : item.command, minWidth: 7},
	{
		title: 'CHECKPOINT',
		text: item => isJob(item) ? subjectOf(item) : item.sources.map(source => basename(source)).join(', '),
		minWidth: 12,
		shorten: keepEnds,
	},
	{
		title: 'STATE',
		text: item =>
			isJob(item) ? `${lookOf(item).glyph} ${oneLine(describeJob(item))}` : `◌ ${describeKeptWork(item)}`,
		style: item => isJob(item) ? lookOf(item).style : styles.caution,
		minWidth: 12,
	},
];

const keyOf = (item: Item): string => isJob(item) ? String(item.id) : item.path;

/** The jobs that run or wait, then kept work, then the jobs that have ended, newest first. */
export function JobsScreen(): ReactNode {
	const services = useServices();
	const {store, watch} = services;
	const {contentWidth} = useLayout();
	const jobs = useSnapshot(snapshot => snapshot.jobs);
	const keptWork = useSnapshot(snapshot => snapshot.keptWork) ?? [];
	const subjectOf = useJobSubject();
	const active = activeJobsOf(jobs);
	const ended = jobs.filter(job => hasEnded(job));

	// The user has most likely come for a job of their own, or for one that has failed.
	const [likeliest] = useState(() => jobs.findLast(job => !job.isAutomatic || job.state === 'failed'));
	const items = [...active, ...keptWork, ...ended.toReversed()];
	const list = useList({items, keyOf, initialKey: likeliest && keyOf(likeliest)});
	const item = list.selected;
	const [job, kept] = item && !isJob(item) ? [undefined, item] : [item, undefined];
	const noJob = item ? undefined : 'There are no jobs.';

	const keymap: Keymap = [
		...list.keymap,
		{
			keys: ['enter'],
			help: 'its result or error, its output and its command line',
			hint: 'details',
			disabled: noJob,
			run() {
				store.open(kept ? <KeptWorkDetails work={kept}/> : <JobDetails openedWith={job!}/>);
			},
		},
		{
			keys: ['x'],
			help: 'cancel it, or discard its kept work; its destination stays as it was',
			hint: kept ? 'discard' : 'cancel',
			disabled: job && hasEnded(job) ? 'That job has ended.' : noJob,
			run() {
				if (kept) {
					store.open(<DiscardDialog work={kept}/>);
				} else {
					watch.cancelJob(job!.id);
				}
			},
		},
		job !== undefined && retryKey(services, job),
		job !== undefined && copyKey(services, [job]),
	];

	return (
		<Page title='jobs' corner={`${active.length} of ${jobs.length} active`} keymap={keymap} mouse={list}>
			<ListView list={list} columns={columnsFor(subjectOf)} width={contentWidth} placeholder='No jobs yet.'/>
		</Page>
	);
}

function retryKey({store, watch}: Services, {id, state}: Job, onRetry?: () => void): Binding {
	const canRetry = state === 'failed' || state === 'cancelled';
	return {
		keys: ['r'],
		help: 'try it again, if it failed or was cancelled',
		hint: 'retry',
		disabled: canRetry ? undefined : 'Only a failed or cancelled job is tried again.',
		run() {
			if (watch.retryJob(id)) {
				onRetry?.();
				store.showMessage('It is queued again, as a new job.');
			} else {
				store.showMessage('There is nothing left to try: it is under way, done or gone.', styles.caution);
			}
		},
	};
}

function KeptWorkDetails({work}: {work: KeptWork}): ReactNode {
	const left = formatAge(work.expiresAt - useNow());
	return (
		<TextPage title={nameOfKeptWork(work)}>
			<Paragraph bullet='◌' style={{...styles.caution, bold: true}}>{describeKeptWork(work)}</Paragraph>
			<Paragraph>{`The same ${work.command} goes on from there, whether from a form or a shell.`}</Paragraph>
			<Paragraph>{`From ${work.sources.join(', ')}\nto ${work.destination}`}</Paragraph>
			<Paragraph style={styles.dim}>{`It is kept for ${left} more, in ${work.path}`}</Paragraph>
		</TextPage>
	);
}

function DiscardDialog({work}: {work: KeptWork}): ReactNode {
	const {watch} = useServices();
	const question = `Discard the ${formatSize(work.bytes)} that the ${nameOfKeptWork(work)} has kept?`;
	const discard = watch.discardKeptWork.bind(watch, work);
	return <Dialog title='discard' question={question} action='Discard' onConfirm={discard}/>;
}

function JobDetails({openedWith}: {openedWith: Job}): ReactNode {
	const services = useServices();
	const {close} = useScreen();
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
	const cancel: Binding = {
		keys: ['x'],
		help: 'cancel it; its destination stays as it was',
		hint: 'cancel',
		run() {
			services.watch.cancelJob(job.id);
		},
	};
	const keys = [hasEnded(job) ? retryKey(services, job, close) : cancel, copyKey(services, [job])];
	if (written?.resume) {
		keys.push(copyFlagsKey(services, written.resume));
	}

	return (
		<TextPage title={`${job.kind} ${subject}`} frameKeys={keys}>
			<Paragraph bullet={glyph} style={{...style, bold: true}}>{state}</Paragraph>
			{written && <Receipt {...written}/>}
			<Notes variant='warning' messages={job.warnings}/>
			<Box marginTop={1} flexDirection='column'>
				<CommandLine argv={job.argv} shellCommand={job.shellCommand}/>
			</Box>
			<HookOutput output={job.output} logFile={job.logFile}/>
		</TextPage>
	);
}

const mostOutputLines = 200;

/** The last lines that a hook has printed, as a terminal would have left them: a progress bar is one line. */
function HookOutput({output = '', logFile}: Pick<Job, 'output' | 'logFile'>): ReactNode {
	const lines = stripVTControlCharacters(output).trimEnd().split('\n').slice(-mostOutputLines);
	const shown = lines.map(line => line.trimEnd().split('\r').at(-1)!.replaceAll('\t', '    ')).join('\n');
	return (
		<>
			{shown !== '' && <Paragraph>{shown}</Paragraph>}
			{logFile !== undefined && <Paragraph style={styles.dim}>{`All of its output is in ${logFile}`}</Paragraph>}
		</>
	);
}

function Receipt({tensors, bytes, seconds, kept_bytes, resume, ...load}: WriterResult): ReactNode {
	const kept = kept_bytes === undefined ? '' : `, going on from ${formatSize(kept_bytes)} that was kept`;
	const loading = [load.load_flags?.join(' '), load.load_python, load.load_note].filter(Boolean).join('\n');
	return (
		<>
			<Paragraph bullet=' '>
				{`${plural(tensors, 'tensor')}, ${formatSize(bytes)}, in ${formatDuration(seconds)}${kept}`}
			</Paragraph>
			{resume && <ResumeView advice={resume} subject={resume.path}/>}
			{loading !== '' && <Note variant='info'>{`To load it:\n${loading}`}</Note>}
		</>
	);
}
