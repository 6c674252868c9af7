// A hook may be an evaluation that is hours in, so it outlives the watcher. A small shell around it keeps its claim
// alive and writes down how it ended, for whichever watcher comes next.
import {spawn} from 'node:child_process';
import {once} from 'node:events';
import os from 'node:os';
import process from 'node:process';
import {tolerate} from '../../core/tolerate.js';
import type {Claim} from '../../runs/ledger/claims.js';
import {renewalSeconds} from '../../runs/ledger/presence.js';
import {type HookFiles, clearExitStatus, openLog} from '../../runs/ledger/hook-files.js';

export type HookRun = {
	env: NodeJS.ProcessEnv;
	files: HookFiles;
	claim: Claim;
	/** The user has cancelled it, so it is killed. */
	cancelled: AbortSignal;
	/** The watcher is stopping, so it is left to run. */
	stopped: AbortSignal;
};

// It waits for a line on stdin, which comes once the claim names its process group. The renewals run in that group,
// and end once this shell has, so they never keep a dead hook's claim in force for long.
const supervisor = `
read -r _ || exit
while touch -c "$2"; do
	i=0
	while [ $((i += 1)) -le ${renewalSeconds} ]; do sleep 1; kill -0 $$ || exit; done
done >/dev/null 2>&1 &
/bin/sh -c "$1" </dev/null
status=$?
{ echo $status >"$3"; kill $!; } 2>/dev/null
exit $status
`;

const killingSignals = ['SIGHUP', 'SIGINT', 'SIGKILL', 'SIGTERM'] as const;

/** The signal that stopped a hook from outside, going by its shell's exit status. A crash is its own failure. */
export const signalOf = (status: number): string | undefined =>
	killingSignals.find(signal => status === 128 + os.constants.signals[signal]);

/** Resolves to its exit status, or to undefined if it was cancelled or left running. */
export async function runHook(command: string, run: HookRun): Promise<number | undefined> {
	const {env, files, claim, cancelled, stopped} = run;
	await clearExitStatus(files);
	const log = await openLog(files).catch(() => undefined);
	// In a session of its own, it cannot write to our terminal and does not get our Ctrl-C.
	const child = spawn('/bin/sh', ['-c', supervisor, 'ckptop-hook', command, claim.file, files.status], {
		detached: true, stdio: ['pipe', log?.fd ?? 'ignore', log?.fd ?? 'ignore'], env,
	});
	await Promise.all([once(child, 'spawn'), log?.close()]);
	const group = child.pid!;
	const exitStatus = (): number => child.exitCode ?? (128 + os.constants.signals[child.signalCode!]);
	const hasEnded = (): boolean => (child.exitCode ?? child.signalCode) !== null;
	await claim.extendTo({group, statusFile: files.status});
	const interrupted = AbortSignal.any([cancelled, stopped]);
	child.stdin!.on('error', () => undefined).end(interrupted.aborted ? '' : '\n');
	await (hasEnded() ? undefined : once(child, 'exit', {signal: interrupted}).catch(() => undefined));
	if (hasEnded() && child.signalCode === null && !interrupted.aborted) {
		return exitStatus();
	}

	// Whatever is left of its group keeps the claim, so that the hook is never run beside itself.
	await claim.abandon();
	child.unref();
	if (cancelled.aborted && !stopped.aborted) {
		tolerate(() => process.kill(-group, 'SIGTERM'));
	}

	return interrupted.aborted ? undefined : exitStatus();
}
