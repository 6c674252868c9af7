import {messageOf} from '../core/errors.js';
import type {Alert} from '../runs/alerts.js';
import type {Row} from '../runs/rows.js';
import {isAlias, stepOf} from '../runs/save.js';
import {Duties, type Duty} from '../runs/ledger/duties.js';
import {openLedgerOf} from '../runs/ledger/ledger.js';
import {writeTimeOf} from '../runs/order.js';
import {join} from '../storage/location.js';
import type {JobQueue} from './jobs/queue.js';
import {AutoExporter} from './auto-export.js';
import {Hook, type HookVariables} from './hooks.js';
import type {RunSnapshot} from './snapshot.js';
import type {WatcherOptions} from './watch.js';

const alertHookPatience = 10_000;
/** An evaluation may take long, so its hook is reported only after this many times `stallAfter`. */
const okHookStallPeriods = 30;

/** What happens with nobody at the keyboard: an export and a hook for each good save, and a hook for each alert. */
export class Automation {
	/** The identity of the weights that were last handled, by the save's path. */
	private readonly handled = new Map<string, string>();
	private readonly exporter: AutoExporter;
	private readonly okHook: Hook | undefined;
	private readonly alertHook: Hook | undefined;
	private readonly options: WatcherOptions;
	private readonly onAlert: (alert: Alert) => void;

	constructor(queue: JobQueue, options: WatcherOptions, onAlert: (alert: Alert) => void) {
		const {onOk: okCommand, onAlert: alertCommand, stallAfter} = options;
		this.options = options;
		this.onAlert = onAlert;
		this.exporter = new AutoExporter(queue, options);
		if (okCommand !== undefined) {
			// Two evaluations at once could compete for a GPU, so the next one always waits.
			this.okHook = new Hook(okCommand, {patience: okHookStallPeriods * stallAfter * 1000, waitsWhenStuck: true});
		}

		if (alertCommand !== undefined) {
			this.alertHook = new Hook(alertCommand, {patience: alertHookPatience, waitsWhenStuck: false});
		}
	}

	/** Handles the good saves of a run that have not been handled yet. */
	advance(run: RunSnapshot, {isSweep}: {isSweep: boolean}): void {
		const {autoExport} = this.options;
		if (autoExport === undefined && !this.okHook) {
			return;
		}

		// The runs of a sweep name their saves alike, so each gets a folder.
		const folder = autoExport !== undefined && isSweep ? join(autoExport, run.name) : autoExport;
		for (const row of run.rows.filter(row => isReady(row))) {
			// A hook may leave its results in the save. That changes the files, but not the weights' identity.
			const identity = row.save.metadata?.identity;
			if (identity !== undefined && this.handled.get(row.save.path) !== identity) {
				this.handled.set(row.save.path, identity);
				this.handle(row, identity, run, folder).catch((error: unknown) => {
					this.report(`${row.save.name} was not handled: ${messageOf(error)}`, row, run);
				});
			}
		}
	}

	forget(savePath: string): void {
		this.handled.delete(savePath);
	}

	/** `root` is that of the alert's run, or else the watched directory. */
	runAlertHook({kind, message, row}: Alert, root: string): void {
		this.alertHook?.call({
			variables: {...variablesOf(row, root), EVENT: 'alert', ALERT: kind, MESSAGE: message},
			onTrouble: trouble => {
				// Otherwise a hook that always fails would set itself off for ever.
				if (kind !== 'job') {
					this.report(`the alert hook ${trouble}`);
				}
			},
		});
	}

	stop(): void {
		this.okHook?.stop();
		this.alertHook?.stop();
	}

	private async handle(row: Row, identity: string, run: RunSnapshot, folder: string | undefined): Promise<void> {
		const {save} = row;
		const {ledger, key} = await openLedgerOf({path: save.path, identity, writtenAt: writeTimeOf(save)});
		const duties = new Duties(ledger, key);
		const exported = folder === undefined ? undefined : await this.exporter.export(save, duties, folder);
		if (exported?.failure !== undefined) {
			this.report(`${save.name} was not exported: ${exported.failure}`, row, run);
		}

		if (exported && exported.destination === undefined) {
			return;
		}

		const duty: Duty = {kind: 'on-ok', target: this.options.onOk ?? ''};
		this.okHook?.call({
			variables: {...variablesOf(row, run.root), EVENT: 'ok', EXPORT: exported?.destination},
			isWanted: async () => !await duties.outcomeOf(duty) && duties.record(duty).catch(() => true),
			onTrouble: trouble => {
				this.report(`the hook for ${save.name} ${trouble}`, row, run);
			},
		});
	}

	private report(message: string, row?: Row, run?: RunSnapshot): void {
		this.onAlert({kind: 'job', key: `${run?.path} ${message}`, message, row, run: run?.path});
	}
}

function isReady({status, save, partialCopy}: Row): boolean {
	// A save that only lacks a part of its siblings' may be meant so, and its weights are whole either way.
	const {temporary = [], holes = []} = save.metadata?.copyTraits ?? {};
	const isBeingCopied = partialCopy !== undefined && temporary.length + holes.length > 0;
	return status === 'ok' && !isAlias(save) && !isBeingCopied;
}

function variablesOf(row: Row | undefined, root: string): HookVariables {
	return {RUN: root, NAME: row?.save.name, PATH: row?.save.path, STEP: row && stepOf(row.save), STATUS: row?.status};
}
