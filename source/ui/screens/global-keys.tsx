import {Text} from 'ink';
import type {ReactNode} from 'react';
import {grouped, plural, printable} from '../../core/text.js';
import {type Job, canOutlive, hasEnded, isWriter} from '../../watch/jobs/job.js';
import type {OwedSummary, Watch} from '../../watch/watch.js';
import {Dialog} from '../components/dialog.js';
import {useJobSubject} from '../components/job-status.js';
import {Paragraph} from '../components/text.js';
import type {Services} from '../context.js';
import {type Binding, bindingsOf} from '../input/keymap.js';
import {HelpScreen} from './help-screen.js';
import {JobsScreen} from './jobs-screen.js';

type Place = {id: number; keymap: () => Binding[]; isDialog: boolean};

/** The keys that work on every screen, after the screen's own. */
export function globalKeysFor({store, watch}: Services, {id, keymap, isDialog}: Place): Binding[] {
	const {screens} = store.getState();
	const isHome = id === screens[0]!.id;
	const isOpen = (component: unknown): boolean => screens.some(({element}) => element.type === component);

	function quit({asks}: {asks: boolean}): void {
		const writers = watch.getSnapshot()!.jobs.filter(job => isWriter(job) && !hasEnded(job));
		const owed = watch.getOwed();
		if (writers.length + owed.length === 0) {
			watch.stop();
		} else if (!asks) {
			watch.stop('cancel');
		} else if (!isOpen(QuitDialog)) {
			store.open(<QuitDialog writers={writers} owed={owed} watch={watch}/>);
		}
	}

	return bindingsOf([
		!isDialog && !isOpen(JobsScreen) && {
			keys: ['J'],
			help: 'jobs: the queue, results and errors',
			hint: isHome ? 'jobs' : undefined,
			run() {
				store.open(<JobsScreen/>);
			},
		},
		!isHome && {
			keys: ['escape'],
			help: 'go back',
			hint: 'back',
			isEssential: true,
			run() {
				store.close(id);
			},
		},
		!isDialog && !isOpen(HelpScreen) && {
			keys: ['?'],
			help: 'this help',
			hint: 'help',
			isEssential: true,
			run() {
				store.open(<HelpScreen bindings={keymap()}/>);
			},
		},
		{
			keys: ['q'],
			help: 'quit, asking first if a job is writing or a duty is owed',
			hint: isHome ? 'quit' : undefined,
			isEssential: true,
			run() {
				quit({asks: true});
			},
		},
		{
			keys: ['ctrl+c'],
			help: 'quit; a second one does not ask',
			run() {
				quit({asks: !isOpen(QuitDialog)});
			},
		},
	]);
}

type QuitProps = {writers: Job[]; owed: OwedSummary[]; watch: Watch};

const mostDutiesListed = 50;
const leavingNote = 'Open ckptop again to follow a job that you leave running. Stopping discards its work.';

function QuitDialog({writers, owed, watch}: QuitProps): ReactNode {
	const subjectOf = useJobSubject();
	const canLeave = watch.options.jobsOutlive === true && writers.some(job => canOutlive(job));
	const leave = {label: 'Leave running and quit', key: 'd', run: watch.stop.bind(watch, 'leave')};
	const question = [
		writers.length > 0 && `${plural(writers.length, 'job')} ${writers.length === 1 ? 'is' : 'are'} unfinished.`,
		owed.length > 0 && `${owed.length === 1 ? '1 duty is' : `${grouped(owed.length)} duties are`} still owed.`,
	].filter(Boolean).join(' ');
	const action = writers.length > 0 ? 'Stop and quit' : 'Quit';
	return (
		<Dialog
			title='quit'
			question={question}
			dismissal='Stay'
			alternative={canLeave ? leave : undefined}
			action={action}
			onConfirm={watch.stop.bind(watch, 'cancel')}
		>
			{writers.map(job => (
				<Text key={job.id}>
					{job.kind} {printable(subjectOf(job))}{canLeave && !canOutlive(job) && ', which stops in any case'}
				</Text>
			))}
			{canLeave && <Paragraph>{leavingNote}</Paragraph>}
			{owed.length > 0 && <Paragraph>The next watcher does what is owed. A running hook goes on.</Paragraph>}
			{owed.slice(0, mostDutiesListed).map(({label, name, failure}, index) => (
				<Paragraph key={index} bullet={failure === undefined ? '◦' : '✖'}>
					{`${label} ${name}${failure === undefined ? '' : `: ${failure}`}`}
				</Paragraph>
			))}
		</Dialog>
	);
}
