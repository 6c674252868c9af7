// Runs a user's command once for each good save, after its export.
import {formatDuration} from '../../core/text.js';
import {
	type HookFiles, clearExitStatus, hookFilesOf, readExitStatus, readOutput,
} from '../../runs/ledger/hook-files.js';
import {outputName} from '../../runs/save.js';
import {join} from '../../storage/location.js';
import {hookEnvironment, variablesOf} from '../alert-hooks.js';
import {type Attempt, DutyError, type DutyRule, type DutySite, folderFor, Interruption} from './duty.js';
import {runHook, signalOf} from './hook-process.js';
import {keptDirectoryOf} from './pin-every.js';

/** An evaluation may take long, so its hook is reported only after this many times `stallAfter`. */
const stallPeriods = 30;
const outputMilliseconds = 1000;

export function hookRule(command: string, site: DutySite): DutyRule {
	return {
		kind: 'on-ok',
		target: command,
		label: 'hook',
		jobOf: ({id, save: {row: {save}}}) => ({
			kind: 'hook',
			subject: save.name,
			argv: [],
			shellCommand: command,
			logFile: hookFilesOf(site.ledger, id).log,
			reads: [save.path],
			isAutomatic: true,
		}),
		tasksOf({saves, open}) {
			const exports = new Map(open.filter(({rule}) => rule.kind === 'export').map(task => [task.save, [task]]));
			const performHook = async (attempt: Attempt) => perform(command, attempt);
			return saves.map(save => ({save, waitsFor: exports.get(save), perform: performHook}));
		},
	};
}

async function perform(command: string, attempt: Attempt): Promise<undefined> {
	const {site, task, update} = attempt.facts;
	const files = hookFilesOf(site.ledger, task.id);
	// It may have ended while no watcher was there. Then it is run again only if it was killed.
	const earlier = await readExitStatus(files);
	const hasEnded = earlier !== undefined && signalOf(earlier) === undefined;
	const status = hasEnded ? earlier : await run(command, files, attempt);
	update({phase: undefined, output: await readOutput(files.log)});
	if (status === 0) {
		return undefined;
	}

	await clearExitStatus(files);
	const signal = signalOf(status);
	const message = `the hook for ${task.save.row.save.name} ended with ${signal ?? `status ${status}`}`;
	throw new DutyError(message, {isFinal: signal === undefined});
}

async function run(command: string, files: HookFiles, {source, facts}: Attempt): Promise<number> {
	const {site, task: {save: {row}}, duties, claim, signal, update} = facts;
	const {host, ledger, root, runPath} = site;
	const {autoExport, keptDir, stallAfter} = host.options;
	const folder = autoExport === undefined ? undefined : folderFor(autoExport, site);
	const exported = folder === undefined ? undefined : await duties.outcomeOf({kind: 'export', target: folder});
	const env = hookEnvironment({
		...variablesOf(row, root),
		// A hold leads to the run's real path, beside which `pin` would not find the pins of a run behind a link.
		...(keptDir !== undefined || root !== ledger.root) && {KEPT_DIR: keptDirectoryOf(site)},
		EVENT: 'ok',
		PATH: source,
		STATUS: 'ok',
		EXPORT: folder && (exported?.destination ?? join(folder, outputName(row.save))),
	});

	update({phase: 'running'});
	const following = setInterval(() => {
		void readOutput(files.log).then(output => {
			update({output});
		});
	}, outputMilliseconds);
	const patience = setTimeout(() => {
		const duration = formatDuration(stallPeriods * stallAfter);
		const message = `the hook for ${row.save.name} is still running after ${duration}`;
		host.alert({kind: 'job', key: `${runPath} ${message}`, message, row, run: runPath});
	}, Math.min(stallPeriods * stallAfter * 1000, (2 ** 31) - 1));
	const status = await runHook(command, {env, files, claim, cancelled: signal, stopped: host.signal}).finally(() => {
		clearInterval(following);
		clearTimeout(patience);
	});
	if (status === undefined) {
		throw new Interruption();
	}

	return status;
}
