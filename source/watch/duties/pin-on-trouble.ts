// Pins the last good save from before an alert, which is where the run would be restarted from.
import {type Alert, isTrouble} from '../../runs/alerts.js';
import {isGood} from '../../runs/rows.js';
import {positionOf} from '../../runs/save.js';
import {isDamaged} from '../../runs/status.js';
import type {DutyRule, DutySite} from './duty.js';
import {keptDirectoryOf, runPinJob} from './pin-every.js';
import {type DutySave, lastGood, mainSaves} from './saves.js';

/** Besides those about training itself, these say that the trainer has died or cannot save. */
const signsOfFailure = new Set<Alert['kind']>(['silent', 'overdue', 'stalled', 'corrupt']);

/** Trouble may show only after the next save, by when the trainer has rotated the one before it away. */
const keptAtHand = 2;

export function pinOnTroubleRule(site: DutySite): DutyRule {
	const target = keptDirectoryOf(site);
	return {
		kind: 'pin-on-trouble',
		target,
		label: 'pin',
		tasksOf({saves, run, snapshot, recorded}) {
			const main = mainSaves(saves, run);
			// The alert may be over before the pin is made.
			const owed = recorded.filter(({duty, isReserve}) =>
				duty.kind === 'pin-on-trouble' && duty.target === target && !isReserve);
			const chosen = new Set([
				...snapshot.alerts.filter(alert => isTrouble(alert) || signsOfFailure.has(alert.kind))
					.flatMap(alert => lastBefore(alert, main) ?? []),
				...saves.filter(({identity}) => owed.some(record => record.identity === identity)),
			]);
			const reserves = snapshot.state === 'finished' ? [] : lastGood(main, keptAtHand);
			return [...[...chosen].map(save => ({save, perform: runPinJob})), ...reserves.map(save => ({save}))];
		},
	};
}

/**
Unlike the alert's own `lastGood`, it may be one that only a hold still has.
Undefined if the alert is about damage to a save, and the run has since made a good one.
*/
function lastBefore({kind, step, row}: Alert, saves: DutySave[]): DutySave | undefined {
	const start = step ?? (row && positionOf(row.save)) ?? Infinity;
	const isBefore = ({row}: DutySave): boolean => (positionOf(row.save) ?? 0) < start;
	const hasRecovered = isDamaged(kind) && saves.some(save => !isBefore(save) && isGood(save.row));
	return hasRecovered ? undefined : saves.findLast(save => isBefore(save) && !save.row.trouble);
}
