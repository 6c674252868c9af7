import type {ReactElement} from 'react';
import type {Size} from './layout/size.js';
import type {TextStyle} from './theme.js';

export type OpenScreen = {
	readonly id: number;
	readonly element: ReactElement;
	/** Its cursor, filter and form fields, by name. See `useScreenState`. */
	readonly state: Readonly<Record<string, unknown>>;
};

export type State = {
	readonly size: Size;
	/** The home screen, then those opened over it. The last one is shown. */
	readonly screens: readonly OpenScreen[];
	/** The paths of the marked checkpoints, in any run. */
	readonly marks: ReadonlySet<string>;
	/** Shown above the footer until the next key. */
	readonly message?: {text: string; style: TextStyle};
};

export type Store = ReturnType<typeof createStore>;

/**
All that the user has done: the open screens with their cursors and forms, and the marks.

Components read it through `useSyncExternalStore`, which React never defers. So a key always acts on the state that the
key before it left, however fast they are typed.
*/
export function createStore(home: ReactElement, size: Size) {
	let lastId = 0;
	let state: State = {size, screens: [{id: lastId, element: home, state: {}}], marks: new Set()};
	const listeners = new Set<() => void>();

	function update(changes: Partial<State>): void {
		state = {...state, ...changes};
		for (const listener of listeners) {
			listener();
		}
	}

	return {
		getState: (): State => state,
		subscribe(listener: () => void): () => void {
			listeners.add(listener);
			return () => {
				listeners.delete(listener);
			};
		},
		resize(size: Size): void {
			update({size});
		},
		open(element: ReactElement): void {
			update({screens: [...state.screens, {id: ++lastId, element, state: {}}]});
		},
		close(id: number): void {
			update({screens: state.screens.filter(screen => screen.id !== id)});
		},
		setScreenState(id: number, name: string, value: unknown): void {
			const withValue = (screen: OpenScreen) => ({...screen, state: {...screen.state, [name]: value}});
			update({screens: state.screens.map(screen => screen.id === id ? withValue(screen) : screen)});
		},
		toggleMark(path: string): void {
			const marks = new Set(state.marks);
			if (!marks.delete(path)) {
				marks.add(path);
			}

			update({marks});
		},
		clearMarks(): void {
			update({marks: new Set()});
		},
		showMessage(text: string, style: TextStyle = {}): void {
			update({message: {text, style}});
		},
		clearMessage(): void {
			update({message: undefined});
		},
	};
}
