import {createHash} from 'node:crypto';
import {crc32} from 'node:zlib';
import {indices} from '../../core/box.js';
import type {Evidence, Tensor} from '../../core/checkpoint.js';
import type {Dtype} from '../../core/dtypes.js';
import {type Problem, nonFinite} from '../../core/errors.js';
import {type Region, fileOfRegion, regionAt} from '../../core/file-table.js';
import {anyPieceAt, pieceCount, piecesOf} from '../../core/pieces.js';
import {listSome, plural} from '../../core/text.js';
import type {ScanMeasurement} from '../../engine/plan.js';
import {type WorkerFinding, type Scan, type ScanFinding, addScans, emptyScan} from '../../engine/steps.js';
import type {OpenCheckpoint} from '../../formats/format.js';
import {isMaskName} from '../../formats/reading/names.js';
import type {OpenSave} from '../../saves/save.js';

/** `norm` and `max_abs` are those of the finite values. */
export type Figures = {norm: number; max_abs: number; nan: number; inf: number};

export type TensorStatistics = Figures & {
	dtype: Dtype;
	/** Equal for two saves of a run if the tensor's bytes are. */
	checksum: number;
	/** For the fused experts of a mixture, the figures of each. */
	experts?: Figures[];
};

type Scanned = {
	tensor: Tensor;
	kind: 'weight' | 'optimizer' | 'scales' | 'other';
	total: Scan;
	checksum: number;
	experts: Scan[] | undefined;
	/** How many values that make the save unusable were found in each file. */
	faults?: Map<string, Pick<Scan, 'nan' | 'inf'>>;
};

const mostExperts = 1024;

function toScan(tensor: Tensor, kind: Scanned['kind']): Scanned {
	const [count = 0] = tensor.shape;
	const isFused = kind === 'weight' && tensor.shape.length === 3 && /expert/i.test(tensor.name);
	const experts = isFused && count <= mostExperts ? Array.from({length: count}, emptyScan) : undefined;
	return {tensor, kind, total: emptyScan(), checksum: 0, experts};
}

/** Adds up what the workers find in a save's tensors, which arrives piece by piece and in no fixed order. */
export class Findings {
	private readonly main: OpenCheckpoint;
	/** The main model's weights come first. */
	private readonly scanned: Scanned[];
	private readonly replicaFingerprints = new Map<string, number>();
	private readonly differingReplicas = new Set<string>();
	private lacksChecksums = false;

	constructor({main, others}: Pick<OpenSave, 'main' | 'others'>) {
		this.main = main;
		const slots = main.optimizer.map(({tensor}) => tensor);
		const optimizer = [...slots, ...others.flatMap(part => part.optimizerTensors)];
		const rest = [...main.otherTensors, ...others.flatMap(part => part.otherTensors)];
		this.scanned = [
			...main.weights.map(tensor => toScan(tensor, 'weight')),
			...optimizer.map(tensor => toScan(tensor, 'optimizer')),
			...(main.scales ?? []).map(tensor => toScan(tensor, 'scales')),
			...rest.map(tensor => toScan(tensor, 'other')),
		];
	}

	measurements(): ScanMeasurement[] {
		return this.scanned.map(({tensor, kind, experts}) =>
			({kind: 'scan', tensor, isWeight: kind === 'weight', byRow: experts !== undefined}));
	}

	add(finding: WorkerFinding): void {
		if (finding.kind === 'unchecked') {
			this.lacksChecksums = true;
		} else if (finding.kind === 'scan') {
			this.addScan(finding);
		}
	}

	problems(): Problem[] {
		return this.scanned.flatMap(({tensor: {name}, kind, faults}) => [...faults ?? []]
			.toSorted(([a], [b]) => a < b ? -1 : 1)
			.map(([file, {nan, inf}]) => {
				const place = kind === 'scales' ? `the scales of ${name}` : name;
				const statement = nan > 0
					? `has ${plural(nan, 'NaN')} in ${place}.`
					: `has ${plural(inf, 'Inf')} in ${kind === 'optimizer' ? 'the optimizer state ' : ''}${place}.`;
				return nonFinite(file, statement, name).problem;
			}));
	}

	warnings(): string[] {
		const warnings: string[] = [];
		const infinite = this.weights()
			.filter(({tensor, total}) => total.inf > 0 && !isMaskName(tensor.name))
			.map(({tensor}) => tensor.name);
		if (infinite.length > 0) {
			const names = listSome(infinite);
			warnings.push(`There are infinite values in ${names}. That is normal for a mask, but not for a weight.`);
		}

		if (this.differingReplicas.size > 0) {
			const names = listSome([...this.differingReplicas].toSorted());
			warnings.push(`The replicas of ${names} differ between ranks. The lowest rank's are the ones used.`);
		}

		return warnings;
	}

	/** The weakest check that covers the bytes of the weights. */
	evidence(): Evidence {
		const {fileTable, weights, format} = this.main;
		const kinds = new Set<Region['kind']>();
		for (const index of weights.length > 0 ? regionsOf(weights) : indices(fileTable.regionCount)) {
			kinds.add(regionAt(fileTable, index).kind);
		}

		// Dataloader state may lie wholly in its pickle, whose CRC was checked as it was read.
		const hasNoChecksums = kinds.size === 0 && format !== 'energon';
		if (this.lacksChecksums || kinds.has('plain') || hasNoChecksums) {
			return 'structure';
		}

		return kinds.size === 1 && kinds.has('sha256') ? 'sha256' : 'crc32';
	}

	/** The L2 norm of all finite weights. */
	norm(): number {
		return normOf(this.weights().reduce((sum, {total}) => sum + total.squares, 0));
	}

	/** Equal for two saves of one run only if their weights are. */
	signature(): string {
		const checksums = this.weights().map(({tensor, checksum}) => [tensor.name, checksum]);
		return createHash('sha256').update(JSON.stringify(checksums)).digest('hex');
	}

	statistics(): Record<string, TensorStatistics> {
		return Object.fromEntries(this.weights().map(({tensor: {name, dtype}, total, checksum, experts: scans}) => {
			const {norm, max_abs: largest, nan, inf} = figuresOf(total);
			const experts = scans?.map(scan => figuresOf(scan));
			return [name, {norm, max_abs: largest, nan, inf, dtype, checksum, experts}];
		}));
	}

	private weights(): Scanned[] {
		return this.scanned.slice(0, this.main.weights.length);
	}

	private addScan(finding: ScanFinding): void {
		const {measurement, piece, box, fingerprint, rows = []} = finding;
		const scanned = this.scanned[measurement]!;
		const {tensor} = scanned;
		addFaults(scanned, finding);
		if (tensor.replicas) {
			const place = `${measurement} ${box.start.join(',')} ${box.size.join(',')}`;
			if ((this.replicaFingerprints.get(place) ?? fingerprint) !== fingerprint) {
				this.differingReplicas.add(tensor.name);
			}

			this.replicaFingerprints.set(place, fingerprint);
		}

		const isReplica = piece >= pieceCount(tensor.pieces, tensor.shape.length);
		if (isReplica) {
			return;
		}

		addScans(scanned.total, [finding]);
		// A sum does not depend on the order of the pieces.
		scanned.checksum += crc32(box.start.join(','), fingerprint);
		for (const [index, row] of rows.entries()) {
			addScans(scanned.experts![box.start[0]! + index]!, [row]);
		}
	}
}

/** An Inf elsewhere may be a mask or a best score so far, but it ruins an optimizer's next step, or a whole block. */
function addFaults(scanned: Scanned, {piece, nan, inf: anyInf}: ScanFinding): void {
	const inf = scanned.kind === 'optimizer' || scanned.kind === 'scales' ? anyInf : 0;
	if (nan + inf === 0) {
		return;
	}

	const {tensor} = scanned;
	const file = fileOfRegion(tensor.fileTable, anyPieceAt(tensor, piece).region).path;
	scanned.faults ??= new Map();
	const before = scanned.faults.get(file) ?? {nan: 0, inf: 0};
	scanned.faults.set(file, {nan: before.nan + nan, inf: before.inf + inf});
}

// The last digits depend on the order of summing, so they are rounded away.
const normOf = (squares: number): number => Number(Math.sqrt(squares).toPrecision(9));

function figuresOf({squares, largest, nan, inf}: Scan): Figures {
	return {norm: normOf(squares), max_abs: largest, nan, inf};
}

function * regionsOf(tensors: Tensor[]): Generator<number> {
	for (const tensor of tensors) {
		yield * piecesOf(tensor).map(({region}) => region);
	}
}
