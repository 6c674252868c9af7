import {accent, dim} from './draw/style.js';
import {widthOf} from './draw/text.js';
import type {Key} from './terminal/keys.js';

/** One entry of a screen's keymap. Dispatch, the footer and the help are all made from these. */
export type Binding = {
	keys: Key[];
	help: string;
	/** Its word in the footer, if it is shown there. Those listed last are dropped first. */
	hint?: string;
	/** Stays in the footer however narrow it is. */
	isEssential?: boolean;
	/** Why it cannot be used now. */
	disabled?: string;
	run: (key: Key) => void;
};

const labels: Record<Key, string> = {
	up: '↑', down: '↓', left: '←', right: '→', pageup: 'PgUp', pagedown: 'PgDn', home: 'Home', end: 'End', escape: 'esc', ' ': 'space',
};

export const labelOf = (key: Key): string => labels[key] ?? key;

export function drawFooter(bindings: Binding[], width: number): string {
	const items = bindings.filter(binding => binding.hint !== undefined && bindingFor(bindings, binding.keys[0]!) === binding).map(({keys, hint, disabled, isEssential}) => {
		const label = keys[0] === 'left' || keys[0] === 'up' ? keys.slice(0, 2).map(key => labelOf(key)).join('') : labelOf(keys[0]!);
		return {isEssential, text: disabled === undefined ? `${accent(label)} ${hint}` : dim(`${label} ${hint}`)};
	});
	let used = items.reduce((sum, {text}) => sum + widthOf(text) + 2, -2);
	const shown = items.toReversed().filter(({text, isEssential}) => {
		const isDropped = used > width && !isEssential;
		used -= isDropped ? widthOf(text) + 2 : 0;
		return !isDropped;
	});
	return shown.toReversed().map(({text}) => text).join('  ');
}

export function bindingFor(bindings: Binding[], key: Key): Binding | undefined {
	return bindings.find(({keys}) => keys.includes(key));
}

/** The keys that move through a list or a page. `move` is given a number of lines. */
export function movement(move: (lines: number) => void, page: number, hint?: string): Binding[] {
	const by = (back: Key[], lines: number) => (key: Key): void => {
		move(back.includes(key) ? -lines : lines);
	};

	return [
		{
			keys: ['up', 'down', 'k', 'j'], help: 'move', hint, run: by(['up', 'k'], 1),
		},
		{keys: ['pageup', 'pagedown'], help: 'move a page', run: by(['pageup'], Math.max(1, page))},
		{keys: ['g', 'G', 'home', 'end'], help: 'go to the top or the bottom', run: by(['g', 'home'], Number.MAX_SAFE_INTEGER)},
	];
}
