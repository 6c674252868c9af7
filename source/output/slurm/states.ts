// What the states of squeue(1) mean to someone who waits for a job.

/** A job, or one task of an array, as squeue shows it. */
export type QueueEntry = {job: string; task: string; state: string; reason: string};

const endedStates = new Set([
	'BOOT_FAIL',
	'CANCELLED',
	'COMPLETED',
	'DEADLINE',
	'FAILED',
	'NODE_FAIL',
	'OUT_OF_MEMORY',
	'PREEMPTED',
	'TIMEOUT',
]);

const heldStates = new Set(['SPECIAL_EXIT', 'RESV_DEL_HOLD']);
const heldReasons = /^(?:launch.failed.requeued.held|JobHoldMaxRequeue|DependencyNeverSatisfied)$/;

export const hasJobEnded = ({state}: Pick<QueueEntry, 'state'>): boolean => endedStates.has(state);

/** Another cluster of the federation has started the job, so this cluster cannot say how far it is. */
export const hasMoved = ({state}: QueueEntry): boolean => state === 'REVOKED';

/** Slurm holds the job after a failure. It neither runs nor ends, so a job that depends on it would wait for ever. */
export function isStuck({state, reason}: QueueEntry): boolean {
	return heldStates.has(state) || (state === 'PENDING' && heldReasons.test(reason));
}
