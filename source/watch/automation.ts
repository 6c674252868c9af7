import fs from 'node:fs/promises';
import path from 'node:path';
import {type JobOptions, exportArguments} from '../jobs/command-line.js';
import type {Alert} from '../runs/alerts.js';
import type {Job} from '../jobs/job.js';
import type {JobQueue} from '../jobs/queue.js';
import type {Row} from '../runs/rows.js';
import {
	type Save, isAlias, outputName, stepOf,
} from '../runs/save.js';
import {isActionDone, markActionDone} from '../state/records.js';
import {HookRunner} from './hooks.js';
import type {RunSnapshot} from './snapshot.js';

export type AutomationOptions = JobOptions & {autoExport?: string; onOk?: string; onAlert?: string};

/** What happens with nobody at the keyboard: exports and hooks, each once for each good checkpoint. */
export class Automation {
	private readonly handled = new Map<string, string>();
	// An evaluation that takes hours must not hold up an alert.
	private readonly hooks = {ok: new HookRunner(), alert: new HookRunner()};
	private readonly queue: JobQueue;
	private readonly options: AutomationOptions;
	private readonly onTrouble: (message: string, row?: Row) => void;
	private isStopped = false;

	constructor(queue: JobQueue, options: AutomationOptions, onTrouble: Automation['onTrouble']) {
		this.queue = queue;
		this.options = options;
		this.onTrouble = onTrouble;
	}

	advance({rows, root}: RunSnapshot): void {
		if (this.options.autoExport === undefined && this.options.onOk === undefined) {
			return;
		}

		for (const row of rows.filter(({status, save}) => status === 'ok' && !isAlias(save))) {
			// Known by its weights, not its files: a hook that leaves its results in the checkpoint must not set itself off again.
			const weights = row.save.verdict?.signature ?? '';
			if (this.handled.get(row.save.path) !== weights) {
				this.handled.set(row.save.path, weights);
				void this.handle(row, weights, root);
			}
		}
	}

	async alert({kind, message, row}: Alert, root: string): Promise<void> {
		const {onAlert} = this.options;
		const values = {
			...variablesOf(row, root), EVENT: 'alert', ALERT: kind, MESSAGE: message,
		};
		const failure = onAlert === undefined ? undefined : await this.hooks.alert.run(onAlert, values);
		if (failure !== undefined && kind !== 'job') {
			this.onTrouble(`the --on-alert command ${failure}`);
		}
	}

	stop(): void {
		this.isStopped = true;
		this.hooks.ok.stop();
		this.hooks.alert.stop();
	}

	private async handle(row: Row, weights: string, root: string): Promise<void> {
		const {autoExport, onOk} = this.options;
		const exported = autoExport === undefined ? undefined : await this.export(row, weights, path.join(autoExport, outputName(row.save)));
		if (onOk !== undefined && (autoExport === undefined || exported !== undefined)) {
			const values = {...variablesOf(row, root), EVENT: 'ok', EXPORT: exported};
			const failure = await this.hooks.ok.run(onOk, values, async () => markActionDone(row.save.path, ['on-ok', onOk, weights]));
			if (failure !== undefined) {
				this.onTrouble(`the --on-ok command for ${row.save.name} ${failure}`, row);
			}
		}
	}

	private async export(row: Row, weights: string, destination: string): Promise<string | undefined> {
		const {save} = row;
		const deed = ['export', destination, weights];
		if (await isActionDone(save.path, deed)) {
			return destination;
		}

		// An export appears whole or not at all, so one that is there and newer than the save is the work of an earlier or a second ckptop.
		const isThere = async (): Promise<boolean> => fs.stat(destination).then(({mtimeMs}) => mtimeMs >= (save.fileSummary?.modifiedAt ?? 0), () => false);
		if (!await isThere()) {
			const job = await this.runExport(save, destination);
			if (job?.state !== 'done' && !await isThere()) {
				if (job?.state === 'failed') {
					this.onTrouble(`${save.name} was not exported: ${job.error}`, row);
				}

				return undefined;
			}
		}

		await markActionDone(save.path, deed);
		return destination;
	}

	private async runExport(save: Save, destination: string): Promise<Job | undefined> {
		return this.isStopped
			? undefined
			: this.queue.add({
				kind: 'export', subject: save.name, argv: exportArguments({source: save.path, destination}, this.options), reads: [save.path], isAutomatic: true,
			}).ended;
	}
}

function variablesOf(row: Row | undefined, root: string): Record<string, string | number | undefined> {
	return {
		RUN: root, NAME: row?.save.name, PATH: row?.save.path, STEP: row && stepOf(row.save), STATUS: row?.status,
	};
}
