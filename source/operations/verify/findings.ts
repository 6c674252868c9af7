import {createHash} from 'node:crypto';
import {crc32} from 'node:zlib';
import {type Problem, nonFinite} from '../../checkpoint/errors.js';
import type {Checkpoint, Evidence, Tensor} from '../../checkpoint/model.js';
import {pieceCount, piecesOf} from '../../checkpoint/pieces.js';
import {fileOfRegion, regionAt} from '../../checkpoint/file-table.js';
import {listSome, plural} from '../../text/format.js';
import {anyPieceAt} from '../../engine/moves.js';
import type {Probe} from '../../engine/plan.js';
import type {Finding, Scan} from '../../engine/steps.js';

export type Statistics = {norm: number; max_abs: number; nan: number; inf: number};

/** The findings of a verification, which may come from several runs over parts of it. */
export class Findings {
	readonly probes: Array<Probe & {kind: 'scan'}>;
	private readonly checkpoint: Checkpoint;
	private readonly totals: Array<Scan & {sum: number}>;
	private readonly nans = new Map<string, {tensor: string; file: string; count: number}>();
	private readonly replicaCrcs = new Map<string, number>();
	private readonly differing = new Set<string>();
	private hasUnchecked = false;

	constructor(checkpoint: Checkpoint) {
		this.checkpoint = checkpoint;
		this.probes = [
			...checkpoint.weights.map(tensor => ({kind: 'scan' as const, tensor, isWeight: true})),
			...checkpoint.optimizer.map(({tensor}) => ({kind: 'scan' as const, tensor, isWeight: false})),
		];
		this.totals = this.probes.map(() => ({
			nan: 0, inf: 0, squares: 0, largest: 0, sum: 0,
		}));
	}

	add(finding: Finding): void {
		this.hasUnchecked ||= finding.kind === 'unchecked';
		if (finding.kind !== 'scan') {
			return;
		}

		const {probe, piece, box, crc, nan} = finding;
		const {tensor} = this.probes[probe]!;
		if (nan > 0) {
			const file = fileOfRegion(tensor.fileTable, anyPieceAt(tensor, piece).region).path;
			this.nans.set(`${probe} ${file}`, {tensor: tensor.name, file, count: nan + (this.nans.get(`${probe} ${file}`)?.count ?? 0)});
		}

		if (tensor.replicas) {
			const place = `${probe} ${box.start.join(',')} ${box.size.join(',')}`;
			if ((this.replicaCrcs.get(place) ?? crc) !== crc) {
				this.differing.add(tensor.name);
			}

			this.replicaCrcs.set(place, crc);
		}

		if (piece < pieceCount(tensor.pieces, tensor.shape.length)) {
			const total = this.totals[probe]!;
			total.nan += nan;
			total.inf += finding.inf;
			total.squares += finding.squares;
			total.largest = Math.max(total.largest, finding.largest);
			// A sum, since the pieces arrive in no fixed order.
			total.sum += crc32(box.start.join(','), crc);
		}
	}

	problems(): Problem[] {
		return [...this.nans].toSorted(([a], [b]) => Number.parseInt(a, 10) - Number.parseInt(b, 10) || (a < b ? -1 : 1))
			.map(([, {tensor, file, count}]) => nonFinite(file, `has ${plural(count, 'NaN')} in ${tensor}.`, tensor).problem);
	}

	warnings(): string[] {
		const infinite = this.probes.filter((_, index) => this.totals[index]!.inf > 0).map(({tensor}) => tensor.name);
		return [
			...(infinite.length > 0 ? [`There are infinite values in ${listSome(infinite)}. That is normal for a mask, but not for a weight.`] : []),
			...(this.differing.size > 0 ? [`The replicas of ${listSome([...this.differing].toSorted())} differ between ranks. The lowest rank's are the ones that get used.`] : []),
		];
	}

	/** The weakest thing that vouches for the weights' bytes. */
	evidence(): Evidence {
		const {fileTable, weights, format} = this.checkpoint;
		const regions = weights.length > 0 ? regionsOf(weights) : Array.from({length: fileTable.regionCount}, (_, index) => index);
		const kinds = new Set([...regions].map(index => regionAt(fileTable, index).kind));
		// Dataloader state may lie wholly in its pickle, whose CRC was checked as it was read.
		if (this.hasUnchecked || kinds.has('plain') || (kinds.size === 0 && format !== 'energon')) {
			return 'structure';
		}

		return kinds.size === 1 && kinds.has('sha256') ? 'sha256' : 'crc32';
	}

	/** The L2 norm of all finite weights. The last digits depend on the order of summing, so they are cut. */
	norm(): number {
		return rounded(Math.sqrt(this.checkpoint.weights.reduce((sum, _, index) => sum + this.totals[index]!.squares, 0)));
	}

	/** Equal for two checkpoints of one run only if their weights are. */
	signature(): string {
		const {fileTable, weights} = this.checkpoint;
		const digests = [...fileTable.sha256.size > 0 ? regionsOf(weights) : []].map(region => fileTable.sha256.get(region));
		return createHash('sha256').update(JSON.stringify([digests, weights.map(({name}, index) => [name, this.totals[index]!.sum])])).digest('hex');
	}

	statistics(): Record<string, Statistics> {
		return Object.fromEntries(this.checkpoint.weights.map(({name}, index) => {
			const {squares, largest, nan, inf} = this.totals[index]!;
			return [name, {
				norm: rounded(Math.sqrt(squares)), max_abs: largest, nan, inf,
			}];
		}));
	}
}

const rounded = (value: number): number => Number(value.toPrecision(9));

function regionsOf(tensors: Tensor[]): Set<number> {
	const regions = new Set<number>();
	for (const tensor of tensors) {
		for (const {region} of piecesOf(tensor)) {
			regions.add(region);
		}
	}

	return regions;
}
