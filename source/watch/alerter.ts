// Raises the watcher's alerts: each condition once, to the listeners and to the user's hooks.
import {withFlags} from '../api/define/command-line.js';
import type {Alert} from '../runs/alerts.js';
import {AlertHook, variablesOf} from './alert-hooks.js';
import {AlertLog} from './alert-log.js';
import type {RunSnapshot} from './snapshot.js';

type Host = {
	/** The shell commands of `onAlert`. */
	commands: readonly string[];
	/** Once the watcher has stopped, no snapshot would show an event, so it is raised at once. */
	stopped: AbortSignal;
	/** The directory of the run that an alert is about. */
	rootOf: (alert: Alert) => string;
	onRaise: (alert: Alert) => void;
	/** An event is waiting for the next snapshot. */
	onEvent: () => void;
};

export class Alerter {
	readonly log = new AlertLog();
	/** What was lost or could not be done. */
	readonly failures = new Set<string>();
	private readonly host: Host;
	private readonly hooks: AlertHook[];

	constructor(host: Host) {
		this.host = host;
		this.hooks = [...new Set(host.commands)].map(command => new AlertHook(command));
	}

	/** Reports something that happened once, such as a failed job, as against a condition that a snapshot shows. */
	readonly report = (event: Alert, {isFailure = false} = {}): void => {
		const alert = {...event, message: withFlags(event.message)};
		if (isFailure) {
			this.failures.add(alert.message);
		}

		if (this.host.stopped.aborted) {
			this.raise(alert);
		} else {
			this.log.add(alert, Date.now());
			this.host.onEvent();
		}
	};

	raise(alert: Alert): void {
		const {kind, message, row} = alert;
		const variables = {...variablesOf(row, this.host.rootOf(alert)), EVENT: 'alert', ALERT: kind, MESSAGE: message};
		this.host.onRaise(alert);
		for (const hook of this.hooks) {
			hook.call({
				variables,
				onTrouble: trouble => {
					// Otherwise a hook that always fails would set itself off for ever.
					if (kind !== 'job') {
						const failure = `the alert hook ${trouble}`;
						this.report({kind: 'job', key: failure, message: failure});
					}
				},
			});
		}
	}

	/** Resolves once every hook that was called has ended, or has been reported. */
	async settle(): Promise<void> {
		await Promise.all(this.hooks.map(async ({settled}) => settled));
	}
}

/** Each alert once, although every run has the host's. In a sweep, a run's own begin with its name. */
export function alertsOf(runs: readonly RunSnapshot[], isSweep: boolean): Alert[] {
	const byKey = new Map<string, Alert>();
	for (const {name, alerts} of runs) {
		for (const alert of alerts.filter(({key}) => !byKey.has(key))) {
			const needsName = isSweep && alert.run !== undefined;
			byKey.set(alert.key, needsName ? {...alert, message: `${name}: ${alert.message}`} : alert);
		}
	}

	return [...byKey.values()];
}
