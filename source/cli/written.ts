// What the commands that write a checkpoint print for people.
import {formatCommandLine} from '../api/define/command-line.js';
import type {Launched} from '../api/define/command.js';
import type {WriteResult} from '../api/shared/write.js';
import {formatSize, plural} from '../core/text.js';
import type {ResumableReceipt} from '../models/resuming/reshard.js';
import {columns} from './columns.js';
import {resumeLines} from './resume-lines.js';

type Written = WriteResult & Partial<ResumableReceipt> & {weights?: number[]; source_checkpoints?: string[]};

const filesShown = 20;

export function writtenLines(result: Written | Launched): string[] {
	if ('plan' in result) {
		return launchedLines(result);
	}

	const {dst, tensors, bytes, files, weights = [], source_checkpoints: sources, components = {}, notes = []} = result;
	const count = tensors > 0 ? `${plural(tensors, 'tensor')}, ` : '';
	const amount = `${count}${formatSize(bytes)} in ${plural(files.length, 'file')}`;
	const outcomes = Object.entries(components).map(([component, outcome]) => ['', component, outcome]);
	return [
		...columns(weights.map((weight, index) => [weight.toFixed(4), sources![index]!]), [0]),
		...result.dry_run
			? [`Would write ${dst}: ${amount}`, ...planLines(result)]
			: [`Wrote ${dst}: ${amount}, in ${result.seconds.toFixed(1)} s`],
		...result.remarks,
		...result.resume ? resumeLines(result.resume, result.resume.path) : [...columns(outcomes), ...notes],
	];
}

function planLines({files, bytes, memory_needed, memory_available, disk_free, parts = []}: WriteResult): string[] {
	const lines = columns(files.slice(0, filesShown).map(file => ['', file.name, formatSize(file.bytes)]), [2]);
	if (files.length > filesShown) {
		lines.push(`  and ${plural(files.length - filesShown, 'more file')}`);
	}

	const memory = `${formatSize(memory_needed)} of memory, of ${formatSize(memory_available)} available`;
	const disk = disk_free === null ? '' : `, and leaves ${formatSize(Math.max(0, disk_free - bytes))} of disk`;
	const shares = parts.map((share, part) =>
		['', `part ${part}`, plural(share.files, 'file'), formatSize(share.bytes)]);
	return [...lines, `It needs ${memory}${disk}.`, ...columns(shares, [2, 3])];
}

export function launchedLines({summary, plan, parts, job_ids}: Launched): string[] {
	const finish = `  ${formatCommandLine(['finish', plan])}`;
	if (job_ids) {
		return [summary, 'When they have ended, this prints the result and removes the logs:', finish];
	}

	const range = `from 0 to ${parts.length - 1}`;
	return [
		summary,
		`Run the first command for each PART ${range}, anywhere and in any order, and then the second:`,
		`  ${formatCommandLine(['run-part', plan])} PART`,
		finish,
	];
}
