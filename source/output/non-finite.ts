// No new NaN or Inf leaves. The workers count both as they copy, and this judges the counts before the commit.
import {type AllowOptions, refuseUnlessAllowed} from '../core/allow.js';
import {DamageError, UserError} from '../core/errors.js';
import {listSome, plural} from '../core/text.js';
import type {WorkerFinding, NonFiniteFinding} from '../engine/steps.js';
import {isMaskName} from '../formats/reading/names.js';

export const isNonFinite = (finding: WorkerFinding): finding is NonFiniteFinding =>
	finding.kind === 'nan' || finding.kind === 'overflow';

/**
Refuses a NaN, and an Inf that a cast or a sum has made. Returns the warnings for what is allowed.
Call it once every checksum has been compared, so that damage which looks like NaN is reported as damage.
*/
export function refuseNonFinite(findings: WorkerFinding[], options: AllowOptions): string[] {
	const sorted = findings.filter(finding => isNonFinite(finding)).toSorted((a, b) => a.tensor < b.tensor ? -1 : 1);
	const nans = sorted.filter(finding => finding.kind === 'nan');
	// A mask's lowest value stands for -Inf, and becomes that in torch too.
	const overflows = sorted.filter(({kind, tensor}) => kind === 'overflow' && !isMaskName(tensor));

	const refusals: UserError[] = [];
	if (nans[0]) {
		const {tensor, files} = nans[0];
		const message = `The input holds ${describe(nans, 'NaN')}. ${tensor} is read from ${listSome(files, 2)}.`;
		refusals.push(new DamageError({status: 'non-finite', message, tensor, file: files[0]}));
	}

	if (overflows[0]) {
		const message = `The result's dtype is too narrow for ${describe(overflows, 'value')}, which became Inf. `
			+ 'bfloat16 and float32 have a wider range than float16.';
		refusals.push(new UserError('non-finite', message, {tensor: overflows[0].tensor}));
	}

	return refusals.map(refusal => refuseUnlessAllowed(refusal, options));
}

function describe(findings: NonFiniteFinding[], noun: string): string {
	const total = findings.reduce((sum, {count}) => sum + count, 0);
	return `${plural(total, noun)} in ${listSome([...new Set(findings.map(({tensor}) => tensor))])}`;
}
