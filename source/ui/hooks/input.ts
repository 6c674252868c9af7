import {useLayoutEffect} from 'react';
import {useScreen, useServices} from '../context.js';
import {type Binding, type Keymap, bindingFor, bindingsOf} from '../input/keymap.js';
import type {Editor} from '../input/line-editing.js';
import {type KeyName, isCharacter} from '../input/parse.js';
import type {InputHandler} from '../input/queue.js';
import {styles} from '../theme.js';
import type {MouseTarget} from './list.js';

/** Like Ink's `useInput`, with pastes and the mouse. Only one component at a time may be active. */
export function useInputEvents(handler: InputHandler, isActive = true): void {
	const {input} = useServices();
	useLayoutEffect(() => {
		if (!isActive) {
			return;
		}

		input.handler = handler;
		return () => {
			input.handler = undefined;
		};
	});
}

/** While a screen waits for something, what the user types ahead is kept for later. `interrupts` act at once. */
export function useHeldInput(isHeld: boolean, interrupts?: readonly KeyName[]): void {
	const {input} = useServices();
	useLayoutEffect(() => {
		const release = isHeld ? input.hold(interrupts) : undefined;
		return () => {
			release?.();
		};
	}, [input, isHeld, interrupts]);
}

export type Controls = {
	keymap: Keymap;
	editor?: Editor;
	mouse?: MouseTarget;
	/** No other screen may be opened over it. */
	isDialog?: boolean;
};

const linesPerWheelStep = 3;

/** Sends input to a screen's controls while it is on top. Returns all the keys that work there, for the footer. */
export function useKeymap({keymap, editor, mouse, isDialog = false}: Controls): Binding[] {
	const {store} = useServices();
	const {isActive, globalKeys} = useScreen();
	const all = [...bindingsOf(keymap), ...globalKeys(() => bindings, {isDialog})];
	// While the user types, characters belong to the text field.
	const bindings: Binding[] = all.filter(({keys}) => !editor || !isCharacter(keys[0]!));

	function press(key: string): void {
		const binding = bindingFor(bindings, key);
		if (binding?.disabled === undefined) {
			binding?.run(key);
		} else {
			store.showMessage(binding.disabled, styles.caution);
		}
	}

	useInputEvents(event => {
		store.clearMessage();
		switch (event.type) {
			case 'key': {
				if (!editor?.(event)) {
					press(event.key);
				}

				break;
			}

			case 'paste': {
				editor?.(event);
				break;
			}

			case 'wheel': {
				mouse?.scroll(event.direction * linesPerWheelStep);
				break;
			}

			case 'click': {
				mouse?.click?.(event.position);
				break;
			}
		}
	}, isActive);

	return bindings;
}
