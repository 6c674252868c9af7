import {isDeepStrictEqual} from 'node:util';
import {useMemo, useRef, useSyncExternalStore} from 'react';
import type {Job} from '../../watch/jobs/job.js';
import type {RunSnapshot, WatchSnapshot} from '../../watch/snapshot.js';
import {useServices} from '../context.js';
import {type ActionTarget, rowsWithPins, runLabels} from '../targets.js';

export const clockMilliseconds = 15_000;

/** A part of the watcher's latest snapshot. The component renders again when that part changes, by `isEqual`. */
export function useSnapshot<Part>(
	select: (snapshot: WatchSnapshot) => Part,
	isEqual: (a: Part, b: Part) => boolean = Object.is,
): Part {
	const {watch} = useServices();
	const last = useRef<{part: Part}>(undefined);
	return useSyncExternalStore(watch.subscribe, () => {
		// The app opens no screen until there is a snapshot.
		const part = select(watch.getSnapshot()!);
		if (!last.current || !isEqual(last.current.part, part)) {
			last.current = {part};
		}

		return last.current.part;
	});
}

export function useRun(path: string): RunSnapshot | undefined {
	return useSnapshot(({runs}) => runs.find(run => run.path === path));
}

/** A target as it stands now, since verdicts land while a screen is open. One that has gone keeps its last row. */
export function useCurrentTarget(target: ActionTarget): ActionTarget {
	const run = useRun(target.run.path) ?? target.run;
	const row = rowsWithPins(run).find(({save}) => save.path === target.save.path);
	return {...row ?? target, run, label: target.label};
}

/** The short name of each run of a sweep, by its root. It is empty for a single run. */
export function useRunLabels(): ReadonlyMap<string, string> {
	const named = useSnapshot(
		({isSweep, runs}) => isSweep ? runs.map(({name, root}) => ({name, root})) : [],
		isDeepStrictEqual,
	);
	return useMemo(() => new Map(runLabels(named).map((label, index) => [named[index]!.root, label])), [named]);
}

export function useJob(id: number | undefined): Job | undefined {
	return useSnapshot(({jobs}) => jobs.find(job => job.id === id));
}

/** The time, in coarse steps: ages are shown in minutes, and every frame costs processor time. */
export function useNow(): number {
	return useSnapshot(({now}) => Math.ceil(now / clockMilliseconds) * clockMilliseconds);
}
