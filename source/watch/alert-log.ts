import type {Alert} from '../runs/alerts.js';
import {formatSize} from '../core/text.js';
import type {MemorySnapshot} from './snapshot.js';

const milliseconds = {
	/** How long an alert about a single event, such as a failed hook, stays in the snapshot. */
	eventShown: 120_000,
	/** A condition that comes back within this time is the same one, such as a full disk that each rotation frees. */
	toClear: 3_600_000,
};

/** A small container never has as much as the floor free, so there it takes less than this share of its limit. */
const shareOfCgroup = 0.1;

/** Under Slurm and Kubernetes it is the cgroup's limit that kills, however much the host has free. */
function describeShortage(memory: MemorySnapshot): string | undefined {
	const {hostAvailable, cgroupAvailable = Infinity, total, floor} = memory;
	if (hostAvailable < floor) {
		return `free memory is below the floor of ${formatSize(floor)}`;
	}

	const isShort = cgroupAvailable < Math.min(floor, shareOfCgroup * total);
	return isShort
		? `only ${formatSize(cgroupAvailable)} is left of the cgroup's limit of ${formatSize(total)}`
		: undefined;
}

/** Holds the alerts that do not follow from a run's saves, and sees to it that one condition is raised once. */
export class AlertLog {
	private events: Array<{alert: Alert; until: number}> = [];
	/** When each raised alert was last seen to hold, by its key. */
	private readonly raised = new Map<string, number>();

	add(alert: Alert, now: number): void {
		const others = this.events.filter(event => event.alert.key !== alert.key);
		this.events = [{alert, until: now + milliseconds.eventShown}, ...others];
	}

	/** The recent events, and the alert for low memory. */
	current(memory: MemorySnapshot, now: number): Alert[] {
		this.events = this.events.filter(({until}) => until > now);
		const alerts = this.events.map(({alert}) => alert);
		const message = describeShortage(memory);
		return message === undefined ? alerts : [{kind: 'memory', key: 'memory', message}, ...alerts];
	}

	/** Those of the alerts that have not been raised yet. */
	takeNew(alerts: readonly Alert[], now: number): Alert[] {
		for (const [key, seenAt] of this.raised) {
			if (now - seenAt > milliseconds.toClear) {
				this.raised.delete(key);
			}
		}

		const fresh = alerts.filter(({key}) => !this.raised.has(key));
		for (const {key} of alerts) {
			this.raised.set(key, now);
		}

		return fresh;
	}
}
