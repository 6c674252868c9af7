import {Box, Text} from 'ink';
import {type ReactNode, memo, useMemo, useSyncExternalStore} from 'react';
import {printable} from '../core/text.js';
import {ScreenContext, type ScreenHandle, type Services, ServicesContext} from './context.js';
import {globalKeys} from './global-keys.js';
import {useHeldInput, useInputEvents} from './hooks/use-input-events.js';
import {useJobMessages} from './hooks/use-job-messages.js';
import {useLayout} from './hooks/use-layout.js';
import {useServices} from './hooks/use-services.js';
import {useSnapshot} from './hooks/use-snapshot.js';
import {useStore} from './hooks/use-store.js';
import {CheckpointsScreen} from './screens/checkpoints/checkpoints-screen.js';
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
		globalKeys: (keymap, {isDialog}) => globalKeys(services, {id, keymap, isDialog}),
	}), [services, id, isActive]);
	return <ScreenContext value={handle}>{element}</ScreenContext>;
});

function JobMessages(): undefined {
	useJobMessages();
}

const quitKeys = ['q', 'ctrl+c'];

/** Until the directory has been listed, which on a stuck file server may be never. */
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
