// Exports each good save once. It never overwrites, and takes what is already there for its own work only on evidence.
import {diffCommand} from '../../api/diff.js';
import {exportCommand} from '../../api/export.js';
import {verifyCommand} from '../../api/verify.js';
import {mention} from '../../core/mentions.js';
import {outputName} from '../../runs/save.js';
import {statAsync} from '../../storage/async-files.js';
import {refresh} from '../../storage/files.js';
import {join} from '../../storage/location.js';
import {resultOf} from '../jobs/child.js';
import type {Job} from '../jobs/job.js';
import {type Attempt, DutyError, type DutyRule, type DutySite, folderFor} from './duty.js';

export function exportRule(directory: string, site: DutySite): DutyRule {
	const folder = folderFor(directory, site);
	const extension = site.host.options.exportOptions?.to === 'gguf' ? '.gguf' : '';
	return {
		kind: 'export',
		target: folder,
		label: 'export',
		tasksOf: ({saves}) => saves.map(save => ({
			save,
			perform: async attempt => exportTo(join(folder, outputName(save.row.save) + extension), attempt),
		})),
	};
}

async function exportTo(destination: string, attempt: Attempt): Promise<{destination: string}> {
	const {source, facts: {site, task, duties}} = attempt;
	const {name} = task.save.row.save;
	const isThere = async (): Promise<boolean> => {
		refresh(destination);
		return await statAsync(destination) !== undefined;
	};

	// A kill may come between an export's appearing and its record, and no diff recognises one that was cast or merged.
	const begun = {...task.duty, occasion: 'begun'};
	const wasBegun = await duties.outcomeOf(begun) !== undefined;
	const hasArrived = async (): Promise<boolean> => wasBegun && await isThere() && isWhole(destination, attempt);
	if (await hasArrived()) {
		return {destination};
	}

	if (wasBegun || !await isThere()) {
		await duties.record(begun).catch(() => false);
		const values = {...site.host.options.exportOptions, src: source, dst: destination};
		const job = await attempt.run('export', exportCommand, values);
		if (job.state === 'done' || await hasArrived()) {
			return {destination};
		}

		await duties.forget(begun);
		if (!await isThere()) {
			throw new DutyError(`${name} was not exported: ${job.error}`);
		}
	}

	// It may be the work of a watcher with another state directory.
	const subject = `${name} → ${destination}`;
	const comparison = await attempt.run('diff', diffCommand, {a: source, b: destination}, subject);
	if (!showsSameWeights(comparison)) {
		const cause = `${destination} already exists, and does not hold its weights. It was left as it is.`;
		const advice = `If it is another run's, give each run a directory of its own with ${mention('autoExport')}. `
			+ 'Otherwise move it away.';
		throw new DutyError(`${name} was not exported: ${cause} ${advice}`);
	}

	return {destination};
}

async function isWhole(destination: string, attempt: Attempt): Promise<boolean> {
	const job = await attempt.run('verify', verifyCommand, {src: destination, quick: true}, destination);
	return resultOf(job, verifyCommand)?.status === 'ok';
}

function showsSameWeights(job: Job): boolean {
	const comparison = resultOf(job, diffCommand);
	return comparison !== undefined
		&& comparison.compared > 0
		&& comparison.tensors.every(({equal}) => equal)
		&& comparison.only_in_b.length + comparison.mismatched.length === 0
		// An export leaves out an output layer that is tied to the embeddings.
		&& comparison.only_in_a.every(name => name.endsWith('lm_head.weight'));
}
