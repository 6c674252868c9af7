// A watcher that watches nothing, and the snapshots to give it.
import {defaultOf} from '#source/api/define/resolve.js';
import {readOptions} from '#source/api/shared/options.js';

const gibibyte = 2 ** 30;
export const now = Date.UTC(2030, 0, 1);
export const root = '/nowhere/run';

/** A verified `sharded` save of two ranks, an hour old. */
export function fakeRow(step, options = {}) {
	const {status = 'ok', name = `micro_${step}`, directory = root, ...values} = options;
	const {loss = 1000 / (step + 100), norm = 100, ...rest} = values;
	const {problems = [], kind = 'step', format = 'sharded', verdict: verdictFields, ...rowFields} = rest;
	const path = `${directory}/${name}`;
	const changedAt = now - 3_600_000;
	const isJudged = ['ok', 'corrupt', 'non-finite'].includes(status);
	const save = {
		name,
		path,
		kind,
		number: step,
		isLink: false,
		changedAt,
		fileSummary: {stamp: name, bytes: 2048, modifiedAt: changedAt, ranks: 2, fileCount: 3, names: []},
		metadata: {format, sources: [path], step, worldSize: 2, loss},
		verdict: isJudged ? {status, evidence: 'sha256', norm, problems, warnings: [], ...verdictFields} : undefined,
	};
	return {save, status, ...rowFields, metrics: {loss, ...rowFields.metrics}};
}

/** `saves` run from oldest to newest. Each is a step, or `[step, options]` for `fakeRow`. */
export function fakeRun(saves, {path = root, ...fields} = {}) {
	const withOptions = saves.map(save => [save].flat());
	const oldestFirst = withOptions.map(([step, options]) => fakeRow(step, {directory: path, ...options}));
	const rows = oldestFirst.toReversed();
	return {
		name: path.split('/').at(-1),
		path,
		root: path,
		rows,
		pinRows: [],
		resume: rows.find(({status}) => status === 'ok'),
		worldSize: 2,
		alerts: [],
		progress: {step: rows[0]?.save.number},
		curves: {},
		troubles: [],
		logFiles: [],
		points: oldestFirst.map(({save: {name, number, verdict}, metrics}) =>
			({name, place: number, step: number, loss: metrics.loss, norm: verdict?.norm, metrics})),
		disk: {free: 40 * gibibyte, total: 100 * gibibyte, saves: 20, isRotating: false},
		state: 'training',
		step: rows[0]?.save.number,
		bytes: 2048 * rows.length,
		lastSaveAt: rows[0]?.save.changedAt,
		...fields,
	};
}

export class FakeWatch {
	options = {
		directory: root, stallAfter: 120, jobs: defaultOf(readOptions.jobs), memoryFloor: gibibyte,
	};
	verified = [];
	retried = [];
	owed = [];
	isStopped = false;
	#snapshot;
	#listeners = new Set();
	#endings = new Map();
	getSnapshot = () => this.#snapshot;
	subscribe = listener => {
		this.#listeners.add(listener);
		return () => this.#listeners.delete(listener);
	};
	verify = path => {
		this.verified.push(path);
	};
	addJob = request => {
		const id = this.jobs.length + 1;
		this.publish({jobs: [...this.jobs, {...request, id, state: 'running', results: [], warnings: []}]});
		return {
			id,
			ended: new Promise(resolve => {
				this.#endings.set(id, resolve);
			}),
		};
	};
	cancelJob = id => {
		if (this.jobs[id - 1].state === 'running') {
			this.endJob({state: 'cancelled'}, id);
		}
	};
	retryJob = id => this.retried.push(id) === 1;
	getOwed = () => this.owed;
	rescan = () => undefined;
	stop = () => {
		this.isStopped = true;
	};

	get jobs() {
		return this.#snapshot.jobs;
	}

	/** The command line of each job so far. */
	get commands() {
		return this.jobs.map(({argv}) => argv.join(' '));
	}

	publish(changes) {
		const available = 8 * gibibyte;
		const memory = {total: 16 * gibibyte, available, hostAvailable: available, floor: gibibyte, history: []};
		const earlier = this.#snapshot ?? {directory: root, isSweep: false, jobs: [], alerts: [], memory, now};
		this.#snapshot = {...earlier, ...changes};
		for (const listener of this.#listeners) {
			listener();
		}
	}

	changeJob(changes, id = this.jobs.length) {
		this.publish({jobs: this.jobs.map(job => job.id === id ? {...job, ...changes} : job)});
	}

	endJob(changes, id = this.jobs.length) {
		this.changeJob({state: 'done', ...changes}, id);
		this.#endings.get(id)(this.jobs[id - 1]);
	}
}
