// How a message names an option. Code below api/ knows no flag's spelling, so it writes the option as the library
// takes it, and the command line or a form rewords that.

type OptionValue = string | number | boolean;

const mentionPattern = /`{([a-z][A-Za-z]*)(?:: (?:'([^'`]*)'|([\w.]+)))?}`/g;

/**
Gives `` `{leaveUnknown}` `` or `` `{to: 'dcp'}` ``, which a shell user reads as `--leave-unknown` or `--to dcp`.
*/
export function mention(option: string, value?: OptionValue): string {
	if (value === undefined) {
		return `\`{${option}}\``;
	}

	return `\`{${option}: ${typeof value === 'string' ? `'${value}'` : value}}\``;
}

/** Replaces each mention in `text`. Where `word` gives undefined, the text stays as it is. */
export function rewordMentions(text: string, word: (option: string, value?: string) => string | undefined): string {
	return text.replaceAll(mentionPattern, (whole, option: string, quoted?: string, bare?: string) =>
		word(option, quoted ?? bare) ?? whole);
}

export function mentionedOptions(text: string): string[] {
	return [...new Set(Array.from(text.matchAll(mentionPattern), match => match[1]!))];
}
