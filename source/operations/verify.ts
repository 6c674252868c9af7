import path from 'node:path';
import {
	DamageError, type Fault, type Problem, worstFirst,
} from '../checkpoint/errors.js';
import type {Evidence} from '../checkpoint/model.js';
import type {Control} from '../engine/control.js';
import {isDirectory} from '../storage/files.js';
import type {Plan} from '../engine/plan.js';
import {type RunOptions, runPlan} from '../engine/run.js';
import type {OpenCheckpoint} from '../formats/format.js';
import {readConfig} from '../formats/hf/config.js';
import {locateCheckpoint, openCheckpoint} from '../trainers/open.js';
import {modelWarnings} from './model-warnings.js';
import {Findings, type Statistics} from './verify/findings.js';

export type Verdict = {
	path: string;
	status: 'ok' | Fault;
	evidence: Evidence;
	warnings: string[];
	problems: Array<{file: string | null; tensor: string | null; message: string; rank: number | null}>;
	world_size: number | null;
	norm: number | null;
	signature: string | null;
	statistics?: Record<string, Statistics>;
};

export type VerifyOptions = {
	key?: string;
	manifest?: string;
	quick?: boolean;
	/** Does the reading, if that is not to happen in this process. */
	run?: (plan: Plan, control: Control, options: RunOptions) => Promise<void>;
};

/** Damage makes a verdict. An I/O error, a cancel or a file that changes meanwhile is thrown, since it says nothing of the checkpoint. */
export async function verifyCheckpoint(source: string, {key, manifest, quick, run = runPlan}: VerifyOptions, control: Control): Promise<Verdict> {
	let checkpoint: OpenCheckpoint;
	try {
		checkpoint = openCheckpoint(source, {key, manifest, optimizer: !quick});
	} catch (error) {
		if (error instanceof DamageError) {
			return verdictOf(locateCheckpoint(source, key)?.path ?? source, [error.problem]);
		}

		throw error;
	}

	const warnings = [...checkpoint.warnings, ...warningsOf(checkpoint)];
	if (quick === true || checkpoint.problems.length > 0) {
		return {...verdictOf(checkpoint.path, checkpoint.problems, checkpoint), warnings};
	}

	const findings = new Findings(checkpoint);
	const damage = new Map<string, Problem>();
	await run({
		outputs: [], probes: findings.probes, verify: true, checkedWhole: [checkpoint.fileTable],
	}, control, {
		phase: 'verify',
		onFinding(finding) {
			findings.add(finding);
		},
		onProblem(problem) {
			damage.set(problem.message, problem);
		},
	});

	const damaged = [...damage.values()].toSorted((a, b) => a.message < b.message ? -1 : 1);
	const isMeasured = damaged.length === 0 && checkpoint.weights.length > 0;
	return {
		...verdictOf(checkpoint.path, [...damaged, ...findings.problems()], checkpoint),
		evidence: findings.evidence(),
		warnings: [...warnings, ...findings.warnings()],
		...(isMeasured ? {norm: findings.norm(), signature: findings.signature(), statistics: findings.statistics()} : {}),
	};
}

/** What is odd about a checkpoint's weights, beside its config. */
export function warningsOf({weights, sideFiles, problems, unconvertible}: OpenCheckpoint): string[] {
	const limits = unconvertible === undefined ? [] : [`Not all of its values can be scanned or converted: ${unconvertible}.`];
	try {
		return problems.length > 0 ? limits : [...limits, ...modelWarnings(weights, readConfig(sideFiles))];
	} catch (error) {
		if (error instanceof DamageError) {
			return [...limits, error.message];
		}

		throw error;
	}
}

/** The directory that the names of a checkpoint's files are relative to. */
export function baseOf({root, path: source}: Pick<OpenCheckpoint, 'root' | 'path'>): string {
	return root ?? (isDirectory(source) ? source : path.dirname(source));
}

function verdictOf(source: string, problems: Problem[], checkpoint?: OpenCheckpoint): Verdict {
	const base = baseOf(checkpoint ?? {path: source});
	const ranks = new Map(checkpoint?.fileTable.files.map(file => [file.path, file.rank]));
	const sorted = worstFirst(problems);
	return {
		path: source,
		status: sorted[0]?.status ?? 'ok',
		evidence: 'structure',
		warnings: [],
		problems: sorted.map(({file, tensor, message, rank}) => ({
			file: file === undefined ? null : path.relative(base, file), tensor: tensor ?? null, message, rank: rank ?? ranks.get(file ?? '') ?? null,
		})),
		world_size: checkpoint?.worldSize ?? null,
		norm: null,
		signature: null,
	};
}
