import type {Key} from '../terminal/keys.js';

/** One line of a form. */
export type Field = {
	readonly label: string;
	/** Shown while it has the focus. */
	readonly hint: string | undefined;
	/** What is wrong with its value, if anything. */
	readonly problem: string | undefined;
	/** Whether it took the key. */
	press: (key: Key) => boolean;
	draw: (width: number, isFocused: boolean) => string;
};
