// Results for the app to show. They have the commands' own types, so a command that changes breaks the type check here.
import type {ResultOf} from '../../../source/api/define/command.js';
import type {diffCommand} from '../../../source/api/diff.js';
import type {exportCommand} from '../../../source/api/export.js';
import type {historyCommand} from '../../../source/api/history.js';
import type {inspectCommand} from '../../../source/api/inspect.js';
import type {pruneCommand} from '../../../source/api/prune.js';
import type {Resuming} from '../../../source/api/resume.js';

type Inspection = ResultOf<typeof inspectCommand>;
type Export = ResultOf<typeof exportCommand>;
type Difference = ResultOf<typeof diffCommand>;
type Pruning = ResultOf<typeof pruneCommand>;
type History = ResultOf<typeof historyCommand>;

const gibibyte = 2 ** 30;

/** What `inspect` says of the save of `fakeRow`. */
export const fakeInspection = (fields: Partial<Inspection> = {}): Inspection => ({
	path: '/nowhere/run/micro_100',
	format: 'sharded',
	trainer: null,
	parallel_sizes: null,
	adapter: null,
	quantisation: null,
	step: 100,
	loss: null,
	problem: null,
	world_size: 2,
	reshards_to: 'sharded',
	resharded_from: null,
	has_optimizer: true,
	export_family: null,
	tensors: 2,
	weight_bytes: 48,
	dtypes: {F32: 2},
	files: [0, 1].map(rank => ({name: `weights_rank${rank}.safetensors`, bytes: 1024, rank})),
	warnings: [],
	weights: {bias: {dtype: 'F32', shape: [4]}, weight: {dtype: 'F32', shape: [4, 2]}},
	...fields,
});

/** What `resume` says of that save for `worldSize` ranks. At any but two, it must be resharded. */
export const fakeResuming = (worldSize = 2, fields: Partial<Resuming> = {}): Resuming => ({
	src: '/nowhere/run/micro_100',
	path: '/nowhere/run/micro_100',
	trainer: 'the trainer',
	step: 100,
	saved_world_size: 2,
	world_size: worldSize,
	ready: worldSize === 2,
	first: worldSize === 2 ? [] : [{reason: 'Reshard it.', command: 'ckptop reshard a b', allow: null}],
	flags: ['--resume', 'a b'],
	quoted_flags: '--resume \'a b\'',
	python: null,
	deepspeed_config: null,
	components: {weights: 'exact', optimizer: 'exact', scheduler: 'exact', rng: 'copied', dataloader: 'reset'},
	notes: ['A note.', 'Another.', 'A third.'],
	can_reshard: true,
	...fields,
});

/** What a writing command says, with or without `--dry-run`. */
export const fakePlan = (fields: Partial<Export> = {}): Export => ({
	src: '/nowhere/run/micro_100',
	dst: '/nowhere/run-exports/micro_100',
	tensors: 2,
	bytes: 48,
	files: [{name: 'model.safetensors', bytes: 48}],
	mapping: null,
	memory_needed: gibibyte / 8,
	memory_available: 8 * gibibyte,
	disk_free: 40 * gibibyte,
	seconds: 1,
	peak_rss_kb: 1,
	dry_run: true,
	warnings: [],
	remarks: [],
	...fields,
});

export function fakeDifference(tensors: Difference['tensors'], fields: Partial<Difference> = {}): Difference {
	const unmatched = {only_in_a: [], only_in_b: [], mismatched: [], decoded: {a: null, b: null}};
	const equal = tensors.every(tensor => tensor.equal);
	return {equal, compared: tensors.length, ...unmatched, tensors, warnings: [], ...fields};
}

/** `reasons` has the names of the saves that are kept. */
export function fakePruning(deleted: string[], reasons: Record<string, string> = {}, toVerify: string[] = []): Pruning {
	const saveOf = (name: string): Pruning['kept'][number] =>
		({name, path: name, companions: [], step: null, status: 'ok', bytes: 2048, reason: reasons[name]});
	return {
		dry_run: true,
		series: null,
		logs: [],
		failed: [],
		deleted: deleted.map(name => saveOf(name)),
		kept: Object.keys(reasons).map(name => saveOf(name)),
		order: [...deleted, ...Object.keys(reasons)],
		to_verify: toVerify,
		bytes: 2048 * deleted.length,
		warnings: [],
	};
}

const tensor = (name: string, norms: number[], changes: number[]) => ({name, norms, changes: [null, ...changes]});
const moving = (name: string) => tensor(name, [1, 2, 3, 4], [1e-2, 1e-3, 1e-5]);
const stopped = (name: string) => tensor(name, [1, 2, 2, 2], [1e-2, 0, 0]);

/** Four saves, of which the first has been rotated away. Two tensors stop moving. */
export const fakeHistory = (dir: string): History => ({
	dir,
	logs: [],
	unread: 0,
	curves: {
		eval_loss: [[200, 3], [400, 2]],
		learning_rate: [[0, 0], [400, 1e-4]],
		loss: [[0, 1000], [200, 10], [300, 1], [350, null]],
	},
	saves: [100, 200, 300, 400]
		.map(step => ({name: `micro_${step}`, path: step > 100 ? dir : null, step, status: 'ok', norm: step})),
	layers: [
		{...moving('h.0'), tensors: [moving('h.0.mlp'), stopped('h.0.gate')]},
		{...stopped('head'), tensors: [stopped('head')]},
	],
	findings: [{
		kind: 'frozen',
		tensor: 'h.0.gate',
		save: 'micro_300',
		step: 300,
		message: '2 tensors have stopped.',
		tensors: [
			{tensor: 'h.0.gate', step: 300, message: 'h.0.gate has stopped.'},
			{tensor: 'head', step: 400, message: 'head has stopped.'},
		],
	}],
	last_good: {name: 'micro_200', path: dir, step: 200},
	resume: 'Call trainer.train().',
});
