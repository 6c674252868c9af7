import {Box, Text} from 'ink';
import {type ReactNode, memo, useEffect, useMemo, useRef, useSyncExternalStore} from 'react';
import {printable} from '../core/text.js';
import {hasEnded} from '../watch/jobs/job.js';
import {describeJob, lookOf, useJobSubject} from './components/job-status.js';
import {ScreenContext, type ScreenHandle, type Services, ServicesContext, useServices, useStore} from './context.js';
import {useHeldInput, useInputEvents} from './hooks/input.js';
import {useLayout} from './hooks/layout.js';
import {useSnapshot} from './hooks/snapshot.js';
import {CheckpointsScreen} from './screens/checkpoints/checkpoints-screen.js';
import {globalKeysFor} from './screens/global-keys.js';
import {RunsScreen} from './screens/runs/runs-screen.js';
import type {OpenScreen} from './store.js';

export function App({services}: {services: Services}): ReactNode {
	const {watch} = services;
	const isListed = useSyncExternalStore(watch.subscribe, () => watch.getSnapshot() !== undefined);
	return <ServicesContext value={services}>{isListed ? <ScreenStack/> : <Starting/>}</ServicesContext>;
}

/** The screen at the bottom of the stack. A directory may turn out to be a sweep while it is watched. */
export function HomeScreen(): ReactNode {
	const runPath = useSnapshot(({isSweep, runs}) => isSweep ? undefined : runs[0]?.path);
	return runPath === undefined ? <RunsScreen/> : <CheckpointsScreen runPath={runPath}/>;
}

// Covered screens stay mounted, so that a form keeps its plan while a dialog or the help is over it.
function ScreenStack(): ReactNode {
	const screens = useStore(state => state.screens);
	return (
		<>
			<JobMessages/>
			{screens.map(({id, element}) => (
				<StackedScreen key={id} id={id} element={element} isActive={id === screens.at(-1)!.id}/>
			))}
		</>
	);
}

const StackedScreen = memo(({id, element, isActive}: Omit<OpenScreen, 'state'> & {isActive: boolean}) => {
	const services = useServices();
	const handle = useMemo((): ScreenHandle => ({
		id,
		isActive,
		close() {
			services.store.close(id);
		},
		globalKeys: (keymap, {isDialog}) => globalKeysFor(services, {id, keymap, isDialog}),
	}), [services, id, isActive]);
	return <ScreenContext value={handle}>{element}</ScreenContext>;
});

const quitKeys = ['q', 'ctrl+c'];

/** Shown until the first listing. A stuck file server may never give one, so the quit keys work at once. */
function Starting(): ReactNode {
	const {watch} = useServices();
	const {height} = useLayout();
	useHeldInput(true, quitKeys);
	useInputEvents(() => {
		watch.stop();
	});

	return (
		<Box height={height} paddingX={1}>
			<Text dimColor>Listing {printable(watch.options.directory)}…</Text>
		</Box>
	);
}

// These show their results on screens of their own.
const silentKinds = new Set(['diff', 'history']);

/** Shows a message when a job that the user started ends. */
function JobMessages(): undefined {
	const {store} = useServices();
	const jobs = useSnapshot(snapshot => snapshot.jobs);
	const subjectOf = useJobSubject();
	const announced = useRef(new Set<number>());

	useEffect(() => {
		const ended = jobs.filter(job => hasEnded(job) && !job.isAutomatic && !silentKinds.has(job.kind));
		const news = ended.findLast(({id}) => !announced.current.has(id));
		announced.current = new Set(ended.map(({id}) => id));
		// Releasing the only copy leads to a question, not to a message.
		if (news && news.errorCode !== 'only-copy') {
			const {glyph, style} = lookOf(news);
			store.showMessage(`${glyph} ${news.kind} ${subjectOf(news)}: ${describeJob(news)}`, style);
		}
	}, [store, jobs]);
}
