import {useContext} from 'react';
import {ScreenContext, type ScreenHandle} from '../context.js';
import {useServices} from './use-services.js';
import {useStore} from './use-store.js';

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
