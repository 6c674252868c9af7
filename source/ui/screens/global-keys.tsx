import {Text} from 'ink';
import type {ReactNode} from 'react';
import {plural, printable} from '../../core/text.js';
import {type Job, hasEnded, isWriter} from '../../watch/jobs/job.js';
import {Dialog} from '../components/dialog.js';
import {useJobSubject} from '../components/job-status.js';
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
		if (writers.length === 0 || !asks) {
			watch.stop();
		} else if (!isOpen(QuitDialog)) {
			store.open(<QuitDialog writers={writers} onConfirm={watch.stop}/>);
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
			help: 'quit, asking first if a job is writing',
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

function QuitDialog({writers, onConfirm}: {writers: Job[]; onConfirm: () => void}): ReactNode {
	const subjectOf = useJobSubject();
	const question = `Quitting stops ${plural(writers.length, 'unfinished job')}.`;
	return (
		<Dialog title='quit' question={question} dismissal='Keep running' action='Stop and quit' onConfirm={onConfirm}>
			{writers.map(job => <Text key={job.id}>{job.kind} {printable(subjectOf(job))}</Text>)}
		</Dialog>
	);
}
