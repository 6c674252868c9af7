// Works out the table's formulas and conditions for one config. What config.json leaves out stays unknown.
import {isDeepStrictEqual} from 'node:util';
import {asRecord, isRecord} from '../../formats/codecs/json.js';
import type {ConfigSection} from '../transformers/parts.js';
import {tableEntry} from '../transformers/table.js';
import type {Condition, Formula, Layout} from './layouts.js';

/** The config of a class, and the section of it that one of its parts is built from. */
export type Scope = {top: ConfigSection; section: ConfigSection; modelType: string; layout: Layout};

const unary: Record<string, (a: number) => number> = {floor: Math.floor, ceil: Math.ceil};

// NaN stands for a value that is unknown, and spreads to every result but that of `or`.
const comparing = (test: (a: number, b: number) => boolean) =>
	(a: number, b: number): number => Number.isNaN(a + b) ? Number.NaN : Number(test(a, b));

const binary: Record<string, (a: number, b: number) => number> = {
	'+': (a, b) => a + b,
	'-': (a, b) => a - b,
	'*': (a, b) => a * b,
	'/': (a, b) => a / b,
	'//': (a, b) => Math.floor(a / b),
	'%': (a, b) => a - (b * Math.floor(a / b)),
	'**': (a, b) => a ** b,
	'==': comparing((a, b) => a === b),
	'!=': comparing((a, b) => a !== b),
	'<': comparing((a, b) => a < b),
	'<=': comparing((a, b) => a <= b),
	'>': comparing((a, b) => a > b),
	'>=': comparing((a, b) => a >= b),
	or: (a, b) => Number.isNaN(a) ? b : a,
};

const isKey = (word: string): boolean =>
	/^[a-z_^]/i.test(word) && !Object.hasOwn(unary, word) && !Object.hasOwn(binary, word);

export function sectionAt(top: ConfigSection, path: string[]): ConfigSection | undefined {
	let section: unknown = top;
	for (const key of path) {
		section = asRecord(section)[key];
	}

	return isRecord(section) ? section : undefined;
}

function settingOf(key: string, scope: Scope): unknown {
	const path = key.replace('^', '').split('.');
	const name = path.pop()!;
	const section = sectionAt(key.startsWith('^') ? scope.top : scope.section, path) ?? {};
	if (name === 'num_labels') {
		return section[name] ?? (Object.keys(asRecord(section['id2label'])).length || 2);
	}

	// Transformers sets a key's aliases last, so they win.
	const modelType = section === scope.section ? scope.modelType : String(section['model_type']);
	const aliases = Object.entries(tableEntry('settings', modelType)?.aliases ?? {});
	const alias = aliases.find(([other, own]) => own === name && other in section);
	return section[alias?.[0] ?? name];
}

function numberOf(key: string, scope: Scope): number {
	const value = settingOf(key, scope) ?? undefined;
	if (value === undefined && key === 'head_dim' && scope.layout.derivesHeadSize) {
		return evaluate('hidden_size num_attention_heads //', scope);
	}

	// A section counts as a number, so that a formula can ask whether it is there.
	return typeof value === 'number' ? value : (isRecord(value) ? 1 : Number.NaN);
}

function evaluate(formula: Formula, scope: Scope): number {
	const stack: number[] = [];
	for (const word of formula.split(' ')) {
		if (Object.hasOwn(binary, word)) {
			stack.push(binary[word]!(...stack.splice(-2) as [number, number]));
		} else if (Object.hasOwn(unary, word)) {
			stack.push(unary[word]!(stack.pop()!));
		} else {
			stack.push(isKey(word) ? numberOf(word, scope) : Number(word));
		}
	}

	return stack[0]!;
}

/** The sizes that a formula allows, or undefined if it allows any. */
export function sizesOf(formula: Formula, scope: Scope): number[] | undefined {
	const sizes = formula.split('|').map(each => evaluate(each, scope));
	// A size of 0 or less stands for one that the family works out itself.
	return sizes.every(size => Number.isInteger(size) && size > 0) ? sizes : undefined;
}

/** The settings that a formula rests on, such as `num_attention_heads 32 and head_dim 128`. */
export function describeSettings(formula: Formula, scope: Scope): string {
	const keys = new Set(formula.split(/[ |]/).filter(word => isKey(word) && !Number.isNaN(numberOf(word, scope))));
	return [...keys].map(key => `${key.replace('^', '')} ${numberOf(key, scope)}`).join(' and ');
}

function holds(condition: Condition, scope: Scope): boolean {
	if (typeof condition === 'string') {
		return Boolean(evaluate(condition, scope));
	}

	const [key, traced, isDefault] = condition;
	const value = settingOf(key, scope);
	if (value === undefined || (value === null && Array.isArray(traced))) {
		return isDefault;
	}

	return Array.isArray(traced) && Array.isArray(value)
		? value.every(item => traced.includes(item))
		: isDeepStrictEqual(value, traced);
}

/** Whether the layout's conditions with these indexes are all known to hold. */
export function allHold(indexes: number[] | undefined, scope: Scope): boolean {
	return (indexes ?? []).every(index => holds(scope.layout.conditions![index]!, scope));
}
