// The types of value that an option can have. Each takes its value from a program, or as text from a person.
import os from 'node:os';
import {type FloatDtype, parseDtype} from '../../core/dtypes.js';
import {UsageError} from '../../core/errors.js';
import {resolve} from '../../storage/location.js';

export type ValueType<Value = unknown, Input = unknown> = {
	kind: 'switch' | 'text' | 'path' | 'integer' | 'number' | 'size' | 'choice' | 'scores';
	/** What the help calls the value. */
	placeholder: string;
	choices?: readonly string[];
	/** How a command line gives several: `--a x y`, `--a x --a y` or `--a x,y`. */
	list?: 'words' | 'repeated' | 'commas';
	/** Throws a `UsageError` that says what is expected. A parsed value parses to itself. */
	parse(given: Input, cwd: string): Value;
};

function expect(isValid: boolean, expectation: string): asserts isValid {
	if (!isValid) {
		throw new UsageError(expectation);
	}
}

/** Reads `5GB`, `500 MiB`, `1.5g` or a number of bytes. Only the `i` makes a unit binary. */
export function parseSize(text: string): number | undefined {
	const match = /^(\d+(?:\.\d*)?|\.\d+)\s*(?:([kmgtp])(i)?)?b?$/i.exec(text.trim());
	if (!match) {
		return undefined;
	}

	const power = match[2] === undefined ? 0 : 'kmgtp'.indexOf(match[2].toLowerCase()) + 1;
	return Math.round(Number(match[1]) * ((match[3] === undefined ? 1000 : 1024) ** power));
}

/** An absolute path. A `~` that no shell has expanded (quoted, after `=`, or typed in a form) is the home directory. */
export function resolvePath(text: string, cwd = '.'): string {
	return resolve(cwd, text.replace(/^~(?=$|\/)/, () => os.homedir()));
}

function parseText(given: string): string {
	expect(typeof given === 'string', 'It must be text.');
	return given;
}

function parseNumber(given: number | string): number {
	const value = typeof given === 'string' && given.trim() !== '' ? Number(given) : given;
	expect(typeof value === 'number' && Number.isFinite(value), 'It must be a number.');
	return value;
}

function integerFrom(least: number): ValueType<number, number> {
	return {
		kind: 'integer',
		placeholder: 'n',
		parse(given) {
			const isValid = /^\d+$/.test(String(given)) && Number(given) >= least;
			expect(isValid, `It must be a whole number, ${least} or more.`);
			return Number(given);
		},
	};
}

function positive<Input>(type: ValueType<number, Input>): ValueType<number, Input> {
	return {
		...type,
		parse(given, cwd) {
			const value = type.parse(given, cwd);
			expect(value > 0, 'It must be more than 0.');
			return value;
		},
	};
}

const switchType: ValueType<boolean, boolean> = {
	kind: 'switch',
	placeholder: '',
	parse(given) {
		expect(typeof given === 'boolean', 'It must be true or false.');
		return given;
	},
};

const text: ValueType<string, string> = {kind: 'text', placeholder: 'name', parse: parseText};

const path: ValueType<string, string> = {
	kind: 'path',
	placeholder: 'dir',
	parse(given, cwd) {
		// An unset shell variable must not come to mean the working directory.
		expect(parseText(given) !== '', 'A path cannot be empty.');
		expect(!given.includes('\0'), 'A path cannot hold a null character.');
		return resolvePath(given, cwd);
	},
};

const number: ValueType<number, number> = {kind: 'number', placeholder: 'number', parse: parseNumber};

const size: ValueType<number, number | string> = {
	kind: 'size',
	placeholder: 'size',
	parse(given) {
		const bytes = parseSize(String(given));
		expect(bytes !== undefined, 'Write a size as 5GB, 500MiB, 1.5g or a number of bytes.');
		return bytes;
	},
};

function choice<const Choice extends string>(choices: readonly Choice[]): ValueType<Choice, Choice> {
	return {
		kind: 'choice',
		placeholder: 'name',
		choices,
		parse(given) {
			// Other tools spell some in capitals, as llama.cpp does Q4_K_M.
			const value = choices.find(each => each.toLowerCase() === String(given).toLowerCase());
			expect(value !== undefined, `It must be one of ${choices.join(', ')}.`);
			return value;
		},
	};
}

const floatNames = ['bfloat16', 'float16', 'float32'] as const;

type DtypeType<Other> = ValueType<FloatDtype | Other, typeof floatNames[number] | 'BF16' | 'F16' | 'F32' | Other>;

/** A floating dtype in any usual spelling, or one of `others`. */
function dtype<const Other extends string = never>(...others: Other[]): DtypeType<NoInfer<Other>> {
	const choices = [...floatNames, ...others];
	return {
		kind: 'choice',
		placeholder: 'name',
		choices,
		parse(given) {
			const value = others.find(other => other === given) ?? parseDtype(parseText(given)) ?? '';
			expect(['BF16', 'F16', 'F32', ...others].includes(value), `It must be one of ${choices.join(', ')}.`);
			return value as FloatDtype | Other;
		},
	};
}

function list<Value, Input>(
	type: ValueType<Value, Input>,
	form: NonNullable<ValueType['list']>,
): ValueType<Value[], Input | readonly Input[]> {
	return {
		...type,
		list: form,
		parse(given, cwd) {
			const items = form === 'commas' && typeof given === 'string' ? given.split(',') : [given].flat();
			expect(items.length > 0, 'It must have at least one value.');
			return items.map(item => type.parse(item as Input, cwd));
		},
	};
}

export const types = {
	switch: switchType,
	text,
	path,
	number,
	positiveNumber: positive(number),
	count: integerFrom(1),
	index: integerFrom(0),
	size,
	positiveSize: positive(size),
	choice,
	dtype,
	list,
};
