import {denseStrides, offsetOf, volume} from '../checkpoint/box.js';
import {widthOf} from '../checkpoint/dtypes.js';
import type {StoredFile} from '../checkpoint/file-table.js';
import type {Ledger, RegionKey} from './ledger.js';
import {type Move, boxOf, readsOf} from './moves.js';
import type {Step, StepRegion} from './steps.js';

/** Work that one worker does from start to end, in order. */
export type Task = {
	moves: Move[];
	bytes: number;
	/** The file that it reads first. */
	file?: StoredFile;
	hashedOutput?: string;
	check?: RegionKey;
};

/** A task as steps. A region that it alone reads is checked right after the last read. */
export function * stepsOf(task: Task, ledger: Ledger): Generator<Step> {
	const checkStep = (key: RegionKey, region: StepRegion): Step => ({kind: 'check', region, tensor: ledger.tensorOf(key)});
	if (task.check) {
		yield checkStep(task.check, {...ledger.describe(task.check), isHashed: true});
	}

	if (task.hashedOutput !== undefined) {
		yield {kind: 'begin-hash'};
	}

	for (const move of task.moves) {
		const checks: Step[] = [];
		yield stepOf(move, key => {
			const region = ledger.describe(key);
			if (ledger.settle(key)) {
				checks.push(checkStep(key, region));
			}

			return region;
		});
		yield * checks;
	}

	if (task.hashedOutput !== undefined) {
		yield {kind: 'end-hash', name: task.hashedOutput};
	}
}

function stepOf(move: Move, take: (key: RegionKey) => StepRegion): Step {
	const {item} = move;
	if (item.kind === 'bytes') {
		return item;
	}

	const box = boxOf(move);
	const sources = readsOf(move, box).map(({tensor: {name, dtype, storedAs, fileTable}, pieces}) => ({
		name, dtype, storedAs, pieces: pieces.map(piece => ({...piece, region: take({fileTable, index: piece.region})})),
	}));
	if (item.kind === 'scan') {
		// A file's SHA-256 already tells its weights from any others.
		const wantsCrc = item.tensor.replicas !== undefined || (item.isWeight && sources[0]!.pieces[0]!.region.kind !== 'sha256');
		return {
			kind: 'scan', probe: item.probe, piece: move.piece!, sources, box, wantsStatistics: item.isWeight, wantsCrc,
		};
	}

	if (item.kind === 'digest' || item.kind === 'compare') {
		return {
			kind: item.kind, probe: item.probe, sources, box,
		};
	}

	const skipped = volume(box.size) === 0 ? 0 : offsetOf(box.start, item.box.start, denseStrides(item.box.size));
	const to = {path: item.to.path, at: item.to.at + (skipped * widthOf(item.dtype))};
	return item.kind === 'copy'
		? {
			kind: 'copy', to, sources, box, dtype: item.dtype, crc: item.crc,
		}
		: {
			kind: 'mean', to, sources, box, dtype: item.dtype, weights: item.weights,
		};
}
