import process from 'node:process';
import type {Command} from 'commander';
import {plural} from '../text/format.js';
import type {Alert} from '../runs/alerts.js';
import {requireRoot} from '../runs/root.js';
import {rowJson} from '../runs/rows.js';
import {type Summary, summarise} from '../runs/summary.js';
import {formatAge, glyphs} from '../runs/wording.js';
import {type JsonFlag, path} from './flags/common.js';
import {printResult} from './output/print.js';
import {type RunFlags, addStallFlag} from './flags/run.js';

export function define(command: Command): void {
	addStallFlag(command).argument('[dir]', 'a run directory', path, process.cwd()).action(status);
}

async function status(directory: string, flags: JsonFlag & RunFlags): Promise<void> {
	const root = await requireRoot(directory);
	const summary = await summarise(root, flags.stallAfter);
	const {newest, resume, alerts} = summary;
	const json = {
		dir: root,
		resume: resume ? rowJson(resume) : null,
		newest: newest ? rowJson(newest) : null,
		alerts: alerts.map(({kind, message}) => ({kind, message})),
		disk_free: summary.diskFree,
		saves_that_fit: summary.savesThatFit ?? null,
	};
	// In a status bar, tmux would take a # in a name for the start of a style.
	printResult(json, flags.json, () => [line(summary).replaceAll('#', '?')]);
}

function line({newest, resume, alerts, savesThatFit}: Summary): string {
	if (!newest) {
		return 'no checkpoints';
	}

	const words: Partial<Record<Alert['kind'], string>> = {disk: 'next save will not fit', overdue: 'save overdue', resume: 'tracker names a bad save'};
	// What is wrong with the newest one is said already.
	const warnings = alerts.filter(({row}) => row !== newest).flatMap(({kind}) => words[kind] ?? []);
	return [
		resume ? `${glyphs.ok} ${resume.save.name} ${formatAge(Date.now() - resume.save.changedAt)}` : 'none verified',
		...(newest === resume ? [] : [`${glyphs[newest.status]} ${newest.save.name} ${newest.status}`]),
		...warnings.map(warning => `${glyphs.stalled} ${warning}`),
		...(savesThatFit && savesThatFit < 100 ? [`room for ${plural(savesThatFit, 'save')}`] : []),
	].join(' · ');
}
