import {UsageError, UserError} from '../core/errors.js';
import {mention} from '../core/mentions.js';
import {listSome} from '../core/text.js';
import {namedLogsOf} from '../runs/logs/request.js';
import type {OpenRun} from '../runs/open-run.js';
import {openRun} from '../runs/read-run.js';
import type {Decision} from '../runs/retention/prune/plan.js';
import {findRoot, requireRoot} from '../runs/root.js';
import {type Save, stepOf} from '../runs/save.js';
import type {FoundRuns} from '../runs/sweep.js';
import {relative} from '../storage/location.js';
import {type Context, defineCommand} from './define/command.js';
import {types} from './define/types.js';
import {metricOptions, readOptions, runOptions} from './shared/options.js';
import {hasNumberedSaves, hasOwnSaves, noSavesError, runsBelow} from './shared/saves.js';

export type PrunedSave = {
	/** In a sweep, it begins with the run's path from the top. */
	name: string;
	path: string;
	/** The other files of the same save, such as its optimizer's. */
	companions: string[];
	step: number | null;
	status: Decision['status'];
	bytes: number;
	/** Why it is kept. */
	reason?: string;
};

export type PruneResult = {
	dry_run: boolean;
	series: string | null;
	deleted: PrunedSave[];
	kept: PrunedSave[];
	/** The names of both, oldest first. */
	order: string[];
	/** In a plan: the checkpoints that will be read, and must prove good, before anything is deleted. */
	to_verify: string[];
	/** The size of those that are deleted. */
	bytes: number;
	warnings: string[];
	/** The files of the log that the scores were taken from. */
	logs: string[];
	/** The runs of a sweep that could not be pruned. */
	failed: Array<{path: string; code: string; message: string}>;
};

export const pruneCommand = defineCommand({
	name: 'prune',
	summary: 'Delete old checkpoints by a policy',
	arguments: ['dir'],
	options: {
		dir: {type: types.path, isRequired: true, help: 'a run directory'},
		keepLast: {type: types.count, placeholder: 'k', help: 'keep the newest K that verify'},
		keepEvery: {type: types.count, placeholder: 'steps', help: 'keep those whose step is a multiple of this'},
		keepBest: {type: types.count, placeholder: 'k', help: 'keep the best K that verify, by the run\'s metric'},
		only: {
			type: types.list(types.text, 'repeated'),
			conflicts: ['keepLast', 'keepEvery', 'keepBest'],
			help: 'delete this checkpoint, in place of a policy',
		},
		recursive: {type: types.switch, conflicts: ['only'], help: 'apply the policy to each run of a sweep'},
		series: {type: types.text, help: 'which series to prune where there are several: the name of any of its saves'},
		leaveUnknown: {
			type: types.switch,
			help: 'where a save holds files that ckptop does not know, delete all but those',
		},
		freePinned: {type: types.switch, help: 'delete a pinned checkpoint too, once its pin has been read back whole'},
		yes: {type: types.switch, help: 'delete; without it, only print what would be deleted'},
		...metricOptions,
		...runOptions,
		...readOptions,
	},
	examples: [
		'ckptop prune run --keep-last 3 --keep-every 5000',
		'ckptop prune run --keep-last 1 --keep-best 2 --metric eval_loss --yes',
		'ckptop prune run --only checkpoint-1200 --yes',
	],
	async run(options, context): Promise<PruneResult> {
		if ((options.keepLast ?? options.keepEvery ?? options.keepBest ?? options.only) === undefined) {
			const policies = `${mention('keepLast')}, ${mention('keepEvery')} or ${mention('keepBest')}`;
			throw new UsageError(`Say what to keep, with ${policies}.`);
		}

		const {pruneSaves} = await import('../runs/retention/prune/prune.js');
		const run = await openRun(await requireRoot(options.dir), options);
		const found = await runsToPrune(run, options, context);
		const below = found.paths;
		if (below.length > 0 && !options.recursive) {
			throw noSavesError(options.dir, found, `${mention('recursive')} prunes each of them.`);
		}

		const results = below.length > 0 ? [] : [await pruneSaves(run, options, context.control())];
		const logs = below.length > 0 ? [] : [...run.log.files];
		const pruneRun = async (root: string, named: string[] | undefined) => {
			const each = await openRun(root, {...options, logs: named});
			logs.push(...each.log.files);
			return pruneSaves(each, options, context.control());
		};

		const failed: PruneResult['failed'] = [];
		for (const path of below) {
			try {
				// eslint-disable-next-line no-await-in-loop -- Each verification already uses every worker.
				results.push(await pruneRun(await findRoot(path), namedLogsOf(path, options.dir, options.logs)));
			} catch (error) {
				if (context.signal.aborted || !(error instanceof UserError)) {
					throw error;
				}

				failed.push({path, code: error.code, message: error.message});
			}
		}

		const nameOf = ({name, path}: Save): string => below.length > 0 ? relative(options.dir, path) : name;
		const isEmpty = run.rows.length + below.length === 0;
		const warnings = isEmpty ? [noSavesError(run.root, found).message] : results.flatMap(result => result.warnings);
		context.warn(...warnings);
		const saves = results.flatMap(({decisions}) => decisions).map(each => prunedSave(nameOf(each.save), each));
		const series = new Set(results.map(result => result.series));
		const deleted = saves.filter(({reason}) => reason === undefined);
		return {
			dry_run: !options.yes,
			series: series.size === 1 ? [...series][0] ?? null : null,
			deleted,
			kept: saves.filter(({reason}) => reason !== undefined),
			order: saves.map(({name}) => name),
			to_verify: results.flatMap(({toRead}) => toRead).map(save => nameOf(save)),
			bytes: deleted.reduce((sum, {bytes}) => sum + bytes, 0),
			warnings,
			logs,
			failed,
		};
	},
});

function prunedSave(name: string, {save, status, keptBecause}: Decision): PrunedSave {
	const {path, companions} = save;
	const bytes = save.isLink ? 0 : save.fileSummary?.bytes ?? 0;
	return {name, path, companions, step: stepOf(save) ?? null, status, bytes, reason: keptBecause};
}

/** The runs of a sweep, or none if `dir` is itself the run to prune. */
async function runsToPrune(
	run: OpenRun,
	{dir, recursive, only}: {dir: string; recursive?: boolean; only?: string[]},
	context: Context,
): Promise<FoundRuns> {
	// Models that lie among a sweep's runs, such as their base, are rows too.
	if (recursive ? !hasNumberedSaves(run) : !hasOwnSaves(run) && !only) {
		return runsBelow(dir, context, {isForDeleting: true});
	}

	const {paths} = recursive ? await runsBelow(dir, context) : {paths: []};
	context.warn(paths.length > 0 ? `Runs inside a run are left out: ${listSome(paths, 2)}.` : undefined);
	return {paths: []};
}
