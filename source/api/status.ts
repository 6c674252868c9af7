import {plural} from '../core/text.js';
import type {Alert} from '../runs/alerts.js';
import type {RunState} from '../runs/outlook.js';
import {requireRoot} from '../runs/root.js';
import {isFinalModel} from '../runs/save.js';
import {type Summary, summarise} from '../runs/summary.js';
import {formatAge, glyphs} from '../runs/wording.js';
import {defineCommand} from './define/command.js';
import {type SaveResult, saveResult} from './list.js';
import {runDirectory, runOptions} from './shared/options.js';

export type RunStatus = {
	dir: string;
	state: RunState;
	/** The save to resume from. */
	resume: SaveResult | null;
	newest: SaveResult | null;
	alerts: Array<Pick<Alert, 'kind' | 'message'>>;
	disk_free: number | null;
	saves_that_fit: number | null;
	order_note: string | null;
	/** All this in one line, for people. */
	summary: string;
};

export const statusCommand = defineCommand({
	name: 'status',
	summary: 'Print one line for a status bar',
	arguments: ['dir'],
	options: {dir: runDirectory, stallAfter: runOptions.stallAfter},
	examples: ['ckptop status run', 'tmux set -g status-right \'#(ckptop status /data/run)\''],
	async run({dir, stallAfter}): Promise<RunStatus> {
		const root = await requireRoot(dir);
		const summary = await summarise(root, stallAfter);
		const {newest, resume, alerts} = summary;
		return {
			dir: root,
			state: summary.state,
			resume: resume ? saveResult(resume) : null,
			newest: newest ? saveResult(newest) : null,
			alerts: alerts.map(({kind, message}) => ({kind, message})),
			disk_free: summary.diskFree ?? null,
			saves_that_fit: summary.savesThatFit ?? null,
			order_note: summary.orderNote ?? null,
			summary: line(summary),
		};
	},
});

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
