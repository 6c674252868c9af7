// Prunes after each good save. Prune itself spares every save that still has a duty.
import {pruneCommand} from '../../api/prune.js';
import {isGood} from '../../runs/rows.js';
import type {Attempt, DutyRule, DutySite} from './duty.js';

export function pruneRule({host, root}: DutySite): DutyRule {
	const {keepLast, keepEvery, keepBest, series, leaveUnknown, freePinned, metric, mode} = host.options;
	const policy = {keepLast, keepEvery, keepBest, series, leaveUnknown, freePinned, metric, mode};
	const prune = async (attempt: Attempt, isEarly: boolean): Promise<undefined> => {
		const subject = `after ${attempt.facts.task.save.row.save.name}`;
		const job = await attempt.run('delete', pruneCommand, {...policy, dir: root, yes: true}, subject);
		// The first score may be yet to come.
		if (job.state === 'failed' && !(isEarly && job.errorCode === 'unknown-metric')) {
			throw attempt.failure(job.error);
		}

		return undefined;
	};

	return {
		kind: 'prune',
		target: JSON.stringify(policy),
		label: 'prune',
		isForRun: true,
		tasksOf({saves, open}) {
			const save = saves.findLast(({row, isFromHold}) => isGood(row) && !isFromHold);
			const pending = open.filter(({perform, isStuck}) => perform && !isStuck);
			// It follows the other duties. While those lag behind the trainer, it also runs ahead of them.
			const isEarly = pending.some(task => task.save !== save && saves.indexOf(task.save) < saves.indexOf(save!));
			const perform = async (attempt: Attempt) => prune(attempt, isEarly);
			const turn = isEarly ? {occasion: 'early'} : {occasion: 'last', waitsFor: pending};
			return save ? [{save, perform, ...turn}] : [];
		},
	};
}
