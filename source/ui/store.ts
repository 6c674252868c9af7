import type {ReactElement} from 'react';
import type {CellSize} from './layout/text.js';
import type {TextStyle} from './theme.js';

export type OpenScreen = {
	readonly id: number;
	readonly element: ReactElement;
	/** Its cursor, filter and form fields, by name. See `useScreenState`. */
	readonly state: Readonly<Record<string, unknown>>;
};

export type StoreState = {
	readonly size: CellSize;
	/** The home screen, then those opened over it. The last one is shown. */
	readonly screens: readonly OpenScreen[];
	/** The paths of the marked checkpoints, in any run. */
	readonly marks: ReadonlySet<string>;
	/** Shown above the footer until the next key. */
	readonly message?: {text: string; style: TextStyle};
};

export type Store = ReturnType<typeof createStore>;

/**
The app's state: the open screens with their cursors and forms, and the marks.

Components read it through `useSyncExternalStore`, which React never defers. So a key always acts on the state that the
key before it left, however fast they are typed.
*/
export function createStore(home: ReactElement, size: CellSize) {
	let lastId = 0;
	let state: StoreState = {size, screens: [{id: lastId, element: home, state: {}}], marks: new Set()};
	const listeners = new Set<() => void>();

	function update(changes: Partial<StoreState>): void {
		state = {...state, ...changes};
		for (const listener of listeners) {
			listener();
		}
	}

	return {
		getState: (): StoreState => state,
		subscribe(listener: () => void): () => void {
			listeners.add(listener);
			return () => {
				listeners.delete(listener);
			};
		},
		resize(size: CellSize): void {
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
		addMarks(paths: string[]): void {
			update({marks: new Set([...state.marks, ...paths])});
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
