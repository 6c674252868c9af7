// Runs a user's command once for each good save, after its export.
import {formatDuration} from '../../core/text.js';
import {discard} from '../../runs/ledger/directory.js';
import {outputName} from '../../runs/save.js';
import {join} from '../../storage/location.js';
import {hookEnvironment, variablesOf} from '../alert-hooks.js';
import {type Attempt, Interruption} from './attempt.js';
import {DutyError, type DutyRule, type DutySite, folderFor} from './duty.js';
import {type HookFiles, readExitStatus, readOutput, runHook, signalOf} from './hook-process.js';

/** An evaluation may take long, so its hook is reported only after this many times `stallAfter`. */
const stallPeriods = 30;
const outputMilliseconds = 1000;

export function hookRule(command: string, site: DutySite): DutyRule {
	return {
		kind: 'on-ok',
		target: command,
		label: 'hook',
		jobOf: ({id, save: {row: {save}}}) => ({
			kind: 'hook', subject: save.name, argv: [], shellCommand: command, logFile: filesOf(id, site).log, reads: [save.path], isAutomatic: true,
		}),
		tasksOf({saves, open}) {
			const exports = new Map(open.filter(({rule}) => rule.kind === 'export').map(task => [task.save, [task]]));
			return saves.map(save => ({save, waitsFor: exports.get(save), perform: async attempt => perform(command, attempt)}));
		},
	};
}

function filesOf(id: string, {ledger}: DutySite): HookFiles {
	return {log: ledger.pathOf('duties', `hooks/${id}.log`), status: ledger.pathOf('duties', `hooks/${id}.status`)};
}

async function perform(command: string, attempt: Attempt): Promise<undefined> {
	const {site, task, update} = attempt.facts;
	const files = filesOf(task.id, site);
	// It may have ended while no watcher was there. Then it is run again only if it was killed.
	const earlier = await readExitStatus(files);
	const status = earlier === undefined || signalOf(earlier) !== undefined ? await run(command, files, attempt) : earlier;
	update({phase: undefined, output: await readOutput(files.log)});
	if (status === 0) {
		return undefined;
	}

	await discard(files.status);
	const signal = signalOf(status);
	const message = `the hook for ${task.save.row.save.name} ended with ${signal ?? `status ${status}`}`;
	throw new DutyError(message, {isFinal: signal === undefined});
}

async function run(command: string, files: HookFiles, {source, facts}: Attempt): Promise<number> {
	const {site, task: {save: {row}}, duties, claim, signal, update} = facts;
	const {host, root, runPath} = site;
	const {autoExport, keptDir, stallAfter} = host.options;
	const folder = autoExport === undefined ? undefined : folderFor(autoExport, site);
	const exported = folder === undefined ? undefined : await duties.outcomeOf({kind: 'export', target: folder});
	const env = hookEnvironment({
		...variablesOf(row, root),
		...keptDir !== undefined && {KEPT_DIR: keptDir},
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
		const message = `the hook for ${row.save.name} is still running after ${formatDuration(stallPeriods * stallAfter)}`;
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
