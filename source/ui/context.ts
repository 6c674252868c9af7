import {createContext} from 'react';
import type {runChild} from '../watch/jobs/child.js';
import type {readStatistics} from '../runs/ledger/records.js';
import type {Watch} from '../watch/watch.js';
import type {InputQueue} from './input-queue.js';
import type {Binding} from './keymap.js';
import type {Store} from './store.js';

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
