import type {Alert} from '../runs/alerts.js';
import {formatSize} from '../text/format.js';
import type {MemorySnapshot} from './snapshot.js';

/** How long an alert about a single event, such as a failed hook, stays in the snapshot. */
const eventMilliseconds = 120_000;

/** Holds the alerts that do not follow from a run's saves, and remembers which alerts have been raised. */
export class AlertLog {
	private events: Array<{alert: Alert; until: number}> = [];
	private raised = new Set<string>();

	add(alert: Alert, now: number): void {
		const others = this.events.filter(event => event.alert.key !== alert.key);
		this.events = [{alert, until: now + eventMilliseconds}, ...others];
	}

	/** The host's alerts, and the recent events of one run. */
	alertsFor(run: string, memory: MemorySnapshot, now: number): Alert[] {
		this.events = this.events.filter(({until}) => until > now);
		const alerts = this.events.map(({alert}) => alert).filter(alert => (alert.run ?? run) === run);
		if (memory.hostAvailable < memory.floor) {
			const message = `free memory is below the floor of ${formatSize(memory.floor)}`;
			alerts.unshift({kind: 'memory', key: 'memory', message});
		}

		return alerts;
	}

	/** Those of the current alerts that have not been raised yet. */
	takeNew(alerts: readonly Alert[], memory: MemorySnapshot): Alert[] {
		const fresh = alerts.filter(({key}) => !this.raised.has(key));
		// Free memory that hovers around the floor is one alert, until it is well clear of it.
		const isNearFloor = this.raised.has('memory') && memory.hostAvailable < 1.1 * memory.floor;
		this.raised = new Set(alerts.map(({key}) => key));
		if (isNearFloor) {
			this.raised.add('memory');
		}

		return fresh;
	}
}
