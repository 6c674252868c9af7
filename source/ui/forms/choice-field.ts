import {bold, dim, inverse} from '../draw/style.js';
import {fitting} from '../draw/text.js';
import type {Key} from '../terminal/keys.js';
import type {Field} from './field.js';

export type Choice<Value> = {label: string; value: Value; hint?: string};

/** One of a few values, changed with the arrows or the space bar. */
export class ChoiceField<Value> implements Field {
	readonly label: string;
	readonly problem = undefined;
	private readonly choices: Array<Choice<Value>>;
	private index: number;

	constructor(label: string, choices: Array<Choice<Value>>, index = 0) {
		this.label = label;
		this.choices = choices;
		this.index = index;
	}

	get value(): Value {
		return this.choices[this.index]!.value;
	}

	get hint(): string | undefined {
		return this.choices[this.index]!.hint;
	}

	press(key: Key): boolean {
		const step = Number(['right', 'l', ' '].includes(key)) - Number(['left', 'h'].includes(key));
		this.index = (this.index + step + this.choices.length) % this.choices.length;
		return step !== 0;
	}

	draw(width: number, isFocused: boolean): string {
		// The brackets show the choice where there is no colour or emphasis.
		const chosen = (isFocused ? inverse : bold)(`[${this.choices[this.index]!.label}]`);
		const all = this.choices.map(({label}, index) => index === this.index ? chosen : dim(` ${label} `)).join(' ');
		return fitting(width, [all, `${chosen} ${dim(`${this.index + 1} of ${this.choices.length}`)}`, chosen]);
	}
}
