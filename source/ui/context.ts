import {createContext, useContext, useSyncExternalStore} from 'react';
import type {readStatistics} from '../runs/ledger/verdicts.js';
import type {runChild} from '../watch/jobs/child.js';
import type {Watch} from '../watch/watch.js';
import type {Binding} from './input/keymap.js';
import type {InputQueue} from './input/queue.js';
import type {Store, StoreState} from './store.js';

export type AppOptions = {readOnly?: boolean; exportsDir?: string; mouse?: boolean};

/** What the app is given from outside React. The tests give it fakes. */
export type Services = {
	watch: Watch;
	options: AppOptions;
	store: Store;
	input: InputQueue;
	runChild: typeof runChild;
	readStatistics: typeof readStatistics;
	hasSlurm: () => boolean;
	copy: (text: string) => void;
};

export const ServicesContext = createContext<Services | undefined>(undefined);

/** Tells a component which of the open screens it is part of. */
export type ScreenHandle = {
	id: number;
	/** No other screen covers it. */
	isActive: boolean;
	close: () => void;
	/** The keys that work on every screen. The help among them lists those of `keymap` too. */
	globalKeys: (keymap: () => Binding[], options: {isDialog: boolean}) => Binding[];
};

export const ScreenContext = createContext<ScreenHandle | undefined>(undefined);

export const useServices = (): Services => useContext(ServicesContext)!;

/** A part of the store. The component renders again when that part changes. */
export function useStore<Part>(select: (state: StoreState) => Part): Part {
	const {store} = useServices();
	return useSyncExternalStore(store.subscribe, () => select(store.getState()));
}

export const useScreen = (): ScreenHandle => useContext(ScreenContext)!;

/** Like `useState`, but kept in the store under `name`, for as long as the screen is open. */
export function useScreenState<Value>(name: string, initial: Value): [Value, (value: Value) => void] {
	const {store} = useServices();
	const {id} = useScreen();
	const stored = useStore(({screens}) => screens.find(screen => screen.id === id)?.state[name] as Value | undefined);
	return [stored ?? initial, value => {
		store.setScreenState(id, name, value);
	}];
}

/** One of a few options, such as tabs or sort orders. `step` moves on, round the ends, and returns the new one. */
export function useCycle<Option>(name: string, options: readonly Option[]): [Option, (step?: number) => Option] {
	const [index, setIndex] = useScreenState(name, 0);
	return [options[index % options.length]!, (step = 1) => {
		const next = (index + step + options.length) % options.length;
		setIndex(next);
		return options[next]!;
	}];
}
