import process from 'node:process';
import type {Command} from 'commander';
import type {Alert} from '../runs/alerts.js';
import {requireRoot} from '../runs/root.js';
import {rowJson} from '../runs/rows.js';
import {isFinalModel} from '../runs/save.js';
import {type Summary, summarise} from '../runs/summary.js';
import {formatAge, glyphs} from '../runs/wording.js';
import {plural} from '../core/text.js';
import {type JsonFlag, path} from './flags/common.js';
import {type RunFlags, addStallFlag} from './flags/run.js';
import {printResult} from './output/print.js';

export const examples = [
	'ckptop status run',
	'tmux set -g status-right \'#(ckptop status /data/run)\'',
];

export function define(command: Command): void {
	addStallFlag(command).argument('[dir]', 'a run directory', path, process.cwd()).action(status);
}

async function status(directory: string, flags: JsonFlag & RunFlags): Promise<void> {
	const root = await requireRoot(directory);
	const summary = await summarise(root, flags.stallAfter);
	const {newest, resume, alerts} = summary;
	const json = {
		dir: root,
		state: summary.state,
		resume: resume ? rowJson(resume) : null,
		newest: newest ? rowJson(newest) : null,
		alerts: alerts.map(({kind, message}) => ({kind, message})),
		disk_free: summary.diskFree ?? null,
		saves_that_fit: summary.savesThatFit ?? null,
		order_note: summary.orderNote ?? null,
	};
	// In a status bar, tmux would take a # in a name for the start of a style.
	printResult(json, flags.json, () => [line(summary).replaceAll('#', '?')]);
}

function line({state, newest, resume, alerts, savesThatFit = 0}: Summary): string {
	if (!newest) {
		return 'no checkpoints';
	}

	const age = resume && formatAge(Date.now() - resume.save.changedAt);
	const parts = [resume ? `${glyphs.ok} ${resume.save.name} ${age}` : 'none verified'];
	if (newest !== resume && !(isFinalModel(newest.save) && newest.status === 'ok')) {
		const condition = newest.partialCopy === undefined ? newest.status : 'half copied';
		parts.push(`${glyphs[newest.status]} ${newest.save.name} ${condition}`);
	}

	// What is wrong with the newest save has been said already.
	const warnings = alerts.filter(({row}) => row !== newest).flatMap(alert => shortFormOf(alert) ?? []);
	parts.push(...warnings.map(warning => `${glyphs.stalled} ${warning}`));
	if (state === 'finished') {
		parts.push('finished');
	} else if (savesThatFit > 0 && savesThatFit < 100) {
		parts.push(`room for ${plural(savesThatFit, 'save')}`);
	}

	return parts.join(' · ');
}

function shortFormOf({kind, row}: Alert): string | undefined {
	const forms: Partial<Record<Alert['kind'], string>> = {
		disk: 'next save will not fit',
		overdue: 'save overdue',
		resume: row?.isAbandoned ? 'an earlier attempt has higher steps' : 'tracker names a bad save',
	};
	return forms[kind];
}
