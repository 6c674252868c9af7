import {type Binding, type Keymap, bindingFor, bindingsOf} from '../keymap.js';
import type {Editor} from '../line-editing.js';
import {isCharacter} from '../terminal/parse-input.js';
import {styles} from '../theme.js';
import {useInputEvents} from './use-input-events.js';
import type {MouseTarget} from './use-list.js';
import {useScreen} from './use-screen.js';
import {useServices} from './use-services.js';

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
