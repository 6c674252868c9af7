// Refusals that a user may overrule, one code at a time, with the option `allow`.
import type {ErrorCode} from './error-codes.js';
import type {UserError} from './errors.js';
import {mention} from './mentions.js';

/** The refusals of a writer after which something can still be written. */
export const allowableCodes = [
	'config-mismatch',
	'missing-weight',
	'unexpected-weight',
	'quantisation-mismatch',
	'unmerged-adapter',
	'damaged-tokenizer',
	'unreachable-end-token',

	'non-finite',
	'token-dropping',

	'round-robin-gradients',
	'frozen-parameters',
	'stage3-groups',

	'outdated-model',
	'duplicate-input',
	'configs-differ',
	'untrained-adapter',
	'base-mismatch',
	'unknown-weights',
] as const satisfies ErrorCode[];

export type AllowableCode = typeof allowableCodes[number];

export type AllowOptions = {allow?: readonly string[]};

/** Throws `refusal`, adding how to overrule it. If `allow` names its code, it gives the warning to print instead. */
export function refuseUnlessAllowed(refusal: UserError, {allow = []}: AllowOptions): string {
	if (allow.includes(refusal.code)) {
		return refusal.message;
	}

	refusal.message += `\nTo go ahead all the same, add ${mention('allow', refusal.code)}.`;
	throw refusal;
}
