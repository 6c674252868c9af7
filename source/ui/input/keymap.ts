import stringWidth from 'string-width';
import type {KeyName} from './parse.js';

/** One entry of a screen's keymap. Dispatch, the footer and the help are all made from the same entries. */
export type Binding = {
	keys: KeyName[];
	/** Its line in the help. */
	help: string;
	/** Its word in the footer, if it is shown there. A narrow footer drops the last ones first. */
	hint?: string;
	/** Stays in the footer however narrow that is. */
	isEssential?: boolean;
	/** Why it cannot be used now. Pressing the key shows this. */
	disabled?: string;
	run: (key: KeyName) => void;
};

/** Where two entries have the same key, the first wins. `false` lets an entry be written as `condition && {…}`. */
export type Keymap = ReadonlyArray<Binding | false>;

export const bindingsOf = (keymap: Keymap): Binding[] => keymap.filter(binding => binding !== false);

export function bindingFor(bindings: Binding[], key: KeyName): Binding | undefined {
	return bindings.find(({keys}) => keys.includes(key));
}

const labels: Record<KeyName, string> = {
	up: '↑',
	down: '↓',
	left: '←',
	right: '→',
	pageup: 'PgUp',
	pagedown: 'PgDn',
	home: 'Home',
	end: 'End',
	escape: 'esc',
	' ': 'space',
};

export const keyLabel = (key: KeyName): string => labels[key] ?? key;

export type Hint = {label: string; hint: string; isDisabled: boolean};

export const hintGap = 2;

/** The hints that fit in a footer of this width. */
export function footerHints(bindings: Binding[], width: number): Hint[] {
	const shown = bindings.filter(each => each.hint !== undefined && bindingFor(bindings, each.keys[0]!) === each);
	const widthOf = (binding: Binding): number => stringWidth(`${footerLabel(binding)} ${binding.hint}`) + hintGap;
	let excess = shown.reduce((sum, binding) => sum + widthOf(binding), 0) - hintGap - width;

	const hints: Hint[] = [];
	for (const binding of shown.toReversed()) {
		if (excess > 0 && !binding.isEssential) {
			excess -= widthOf(binding);
		} else {
			const isDisabled = binding.disabled !== undefined;
			hints.unshift({label: footerLabel(binding), hint: binding.hint!, isDisabled});
		}
	}

	return hints;
}

function footerLabel({keys}: Binding): string {
	const isPair = ['left', 'up', '+', '['].includes(keys[0]!);
	return keys.slice(0, isPair ? 2 : 1).map(key => keyLabel(key)).join('');
}

type Movement = {
	/** Negative is up. The ends are `-Infinity` and `Infinity`. */
	move: (lines: number) => void;
	pageLines: number;
	hint?: string;
};

/** The keys that move through a list or a page. */
export function movementKeys({move, pageLines, hint}: Movement): [line: Binding, page: Binding, end: Binding] {
	const moveBy = (lines: number, upKeys: KeyName[]) => (key: KeyName): void => {
		move(upKeys.includes(key) ? -lines : lines);
	};

	return [
		{keys: ['up', 'down', 'k', 'j'], help: 'move', hint, run: moveBy(1, ['up', 'k'])},
		{keys: ['pageup', 'pagedown'], help: 'move a page', run: moveBy(Math.max(1, pageLines), ['pageup'])},
		{keys: ['g', 'G', 'home', 'end'], help: 'go to the top or the bottom', run: moveBy(Infinity, ['g', 'home'])},
	];
}
