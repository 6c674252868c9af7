import type {InputEvent, KeyName} from './parse.js';

export type InputHandler = (event: InputEvent) => void;

const cancelKeys = ['escape', 'ctrl+c'];

/** Hands input to the screen on top, one event at a time, and lets React render between them. */
export class InputQueue {
	handler: InputHandler | undefined;
	private lastInputAt = performance.now();
	private readonly events: InputEvent[] = [];
	private currentHold: {interrupts: readonly KeyName[]} | undefined;
	private isDraining = false;

	get millisecondsSinceInput(): number {
		return performance.now() - this.lastInputAt;
	}

	push(event: InputEvent): void {
		this.lastInputAt = performance.now();
		this.events.push(event);
		void this.drain();
	}

	/**
	Buffers input until the returned function is called. A key among `interrupts` ends the hold early and discards the
	input before it. The returned function then gives `false`.
	*/
	hold(interrupts: readonly KeyName[] = cancelKeys): () => boolean {
		const hold = {interrupts};
		this.currentHold = hold;
		return () => {
			const isIntact = this.currentHold === hold;
			if (isIntact) {
				this.currentHold = undefined;
				// Later, so that what the caller does next has been rendered.
				setImmediate(() => {
					void this.drain();
				});
			}

			return isIntact;
		};
	}

	private async drain(): Promise<void> {
		if (this.isDraining) {
			return;
		}

		this.isDraining = true;
		let event: InputEvent | undefined;
		do {
			// React renders a change of the store in a microtask. After that, `handler` is that of the new state.
			await Promise.resolve(); // eslint-disable-line no-await-in-loop
			event = this.takeNext();
			if (event) {
				this.handler?.(event);
			}
		} while (event);

		this.isDraining = false;
	}

	private takeNext(): InputEvent | undefined {
		const {events, currentHold} = this;
		if (!currentHold) {
			return events.shift();
		}

		const index = events.findIndex(event => event.type === 'key' && currentHold.interrupts.includes(event.key));
		if (index === -1) {
			return undefined;
		}

		this.currentHold = undefined;
		return events.splice(0, index + 1).at(-1);
	}
}
