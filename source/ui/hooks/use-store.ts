import {useSyncExternalStore} from 'react';
import type {State} from '../store.js';
import {useServices} from './use-services.js';

/** A part of the store. The component renders again when that part changes. */
export function useStore<Part>(select: (state: State) => Part): Part {
	const {store} = useServices();
	return useSyncExternalStore(store.subscribe, () => select(store.getState()));
}
