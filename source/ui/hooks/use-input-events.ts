import {useLayoutEffect} from 'react';
import type {InputHandler} from '../input-queue.js';
import type {Key} from '../terminal/parse-input.js';
import {useServices} from './use-services.js';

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
export function useHeldInput(isHeld: boolean, interrupts?: readonly Key[]): void {
	const {input} = useServices();
	useLayoutEffect(() => {
		const release = isHeld ? input.hold(interrupts) : undefined;
		return () => {
			release?.();
		};
	}, [input, isHeld, interrupts]);
}
