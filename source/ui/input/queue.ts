import type {InputEvent, KeyName} from './parse.js';

export type InputHandler = (event: InputEvent) => void;

const cancelKeys = ['escape', 'ctrl+c'];

/** Hands input to the screen on top, one event at a time, and lets React render between them. */
export class InputQueue {
	handler: InputHandler | undefined;
	private lastInputAt = performance.now();
	private readonly events: InputEvent[] = [];
	private readonly holds = new Set<{interrupts: readonly KeyName[]}>();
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
	Buffers input until the returned function is called, and that of every other hold. A key among `interrupts` ends all
	holds early and discards the input before it. The returned function then gives `false`.
	*/
	hold(interrupts: readonly KeyName[] = cancelKeys): () => boolean {
		const hold = {interrupts};
		this.holds.add(hold);
		return () => {
			const isIntact = this.holds.delete(hold);
			if (isIntact) {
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
		const {events, holds} = this;
		if (holds.size === 0) {
			return events.shift();
		}

		const interrupts = new Set([...holds].flatMap(hold => hold.interrupts));
		const index = events.findIndex(event => event.type === 'key' && interrupts.has(event.key));
		if (index === -1) {
			return undefined;
		}

		holds.clear();
		return events.splice(0, index + 1).at(-1);
	}
}
