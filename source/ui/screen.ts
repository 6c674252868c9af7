import type {Size} from './draw/text.js';
import type {TextField} from './forms/text-field.js';
import type {Binding} from './keymap.js';
import type {Key} from './terminal/keys.js';

/** One thing that fills the terminal. It keeps its own state, so keys that come faster than frames all act in order. */
export type Screen = {
	/** Plain text. The list has a header of its own instead. */
	readonly title?: string;
	/** Shown at the right of the title, once the screen has been drawn. */
	readonly corner?: string;
	/** The field that is being typed into, which gets each key first. */
	readonly input?: TextField;
	/** Whether it keeps a key for later, being not yet ready for it. */
	defers?: (key: Key) => boolean;
	bindings: () => Binding[];
	/** Only the list draws its own margins and panels, if there is room for them. */
	draw: (size: Size, hasPanels: boolean) => string[];
	close?: () => void;
};
