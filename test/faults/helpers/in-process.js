// Commands for the tests that inject faults, or that run thousands of cases.
import assert from 'node:assert/strict';
import process from 'node:process';
import {ckptop, ckptopJson} from '../../helpers/cli.js';
import {intercept} from './intercept.js';
import {runWorkersInThisThread} from './workers.js';
import {UserError} from '#source/core/errors.js';
import {verifyCheckpoint} from '#source/models/examine/verify.js';

// The number of file operations in a sweep must not depend on the machine.
process.env.CKPTOP_JOBS = '2';
process.env.CKPTOP_MEMORY_FLOOR = '0';
runWorkersInThisThread();

/** As `ckptop`. With `hook`, the file operations below `root` are intercepted. */
export async function run(words, {root, hook, ...options} = {}) {
	const restore = hook && intercept(root, hook);
	try {
		return await ckptop(words, options);
	} finally {
		restore?.();
	}
}

/** The JSON result of a command that must succeed. */
export const succeed = async words => ckptopJson(words);

/** What a command that must be refused says. */
export async function refusal(words, options) {
	const {code, stderr} = await run(words, options);
	assert.equal(code, 1, `${words.join(' ')} was not refused. ${stderr}`);
	return stderr;
}

/** The verdict, or `{status: 'refused', message}` if there is none. */
export async function verdictOf(source, options = {}) {
	try {
		const verdict = await verifyCheckpoint(source, options, {jobs: 2});
		return {...verdict, message: verdict.problems[0]?.message};
	} catch (error) {
		if (error instanceof UserError) {
			return {status: 'refused', message: error.message};
		}

		throw error;
	}
}

/** Maps with an asynchronous function, one item after another. */
export async function inTurn(items, work) {
	const results = [];
	for (const item of items) {
		// eslint-disable-next-line no-await-in-loop -- The runs share their files, and this process.
		results.push(await work(item));
	}

	return results;
}

/** The dtype, shape and SHA-256 of each weight, in the form of a fixture's `weights`. */
export async function weightsOf(source) {
	const {weights} = await succeed(['inspect', source, '--digest']);
	return weights;
}
