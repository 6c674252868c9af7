import {rewordMentions} from '../core/mentions.js';

export function flagOf(option: string): string {
	return `--${option.replaceAll(/[A-Z]/g, letter => `-${letter.toLowerCase()}`)}`;
}

/** Spells each option that a message mentions as its flag. */
export function withFlags(text: string): string {
	return rewordMentions(text, (option, value) => {
		if (value === 'false') {
			return flagOf(`no-${option}`);
		}

		return value === undefined ? flagOf(option) : `${flagOf(option)} ${value}`;
	});
}
