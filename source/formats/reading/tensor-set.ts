import {sameNumbers} from '../../core/box.js';
import {findFlaw} from '../../core/cover.js';
import {corrupt, incomplete} from '../../core/errors.js';
import type {Tensor} from '../../core/checkpoint.js';
import {PieceList, piecesOf} from '../../core/pieces.js';
import {getOrInsert} from '../../core/collections.js';
import type {TensorHeader} from '../codecs/safetensors.js';
import {formatShape} from '../../core/text.js';
import type {CheckpointBuilder} from './builder.js';

type TensorType = Pick<TensorHeader, 'dtype' | 'shape'>;

export const describeHeader = ({dtype, shape}: TensorType): string => `${dtype} ${formatShape(shape)}`;

export const isSameHeader = (a: TensorType, b: TensorType): boolean =>
	a.dtype === b.dtype && sameNumbers(a.shape, b.shape);

/** What it means that no file holds some part of a tensor. Without an index, a rank's file may simply be missing. */
export type GapStatus = 'corrupt' | 'incomplete';

/** Collects the pieces of tensors that are spread over several files. */
export class TensorSet {
	private readonly entries = new Map<string, {header: TensorHeader; pieces: PieceList}>();

	/** The list to add a tensor's pieces to. It throws if `file` disagrees with an earlier one on dtype or shape. */
	piecesOf({name, dtype, shape}: TensorHeader, file: string): PieceList {
		const header = {name, dtype, shape};
		const entry = getOrInsert(this.entries, name, () => ({header, pieces: new PieceList(header)}));
		if (!isSameHeader(entry.header, header)) {
			const elsewhere = describeHeader(entry.header);
			throw corrupt(file, `has ${name} as ${describeHeader(header)}, but elsewhere it is ${elsewhere}.`, name);
		}

		return entry.pieces;
	}

	delete(name: string): void {
		this.entries.delete(name);
	}

	/** Returns the tensors, and reports any whose pieces do not cover it exactly. */
	finish(builder: CheckpointBuilder, gapStatus: GapStatus = 'corrupt'): Tensor[] {
		const {fileTable} = builder;
		const tensors: Tensor[] = [];
		for (const {header: {name, dtype, shape}, pieces} of this.entries.values()) {
			tensors.push({name, dtype, shape, fileTable, ...pieces.tables()});
		}

		this.entries.clear();
		checkCoverage(builder, tensors, gapStatus);
		return tensors;
	}
}

/** Reports each tensor whose pieces leave a gap, overlap, or reach outside it. */
export function checkCoverage(builder: CheckpointBuilder, tensors: Tensor[], gapStatus: GapStatus = 'corrupt'): void {
	// One damaged file leaves a gap in every tensor, and reporting all of those would bury the cause.
	if (!builder.isSound) {
		return;
	}

	for (const tensor of tensors) {
		const {name, shape} = tensor;
		const flaw = findFlaw(shape, piecesOf(tensor));
		if (!flaw) {
			continue;
		}

		const subject = `${name} ${formatShape(shape)}`;
		const place = formatShape(flaw.at);
		if (flaw.kind !== 'gap') {
			const fault = flaw.kind === 'overlap' ? 'overlap' : 'reach outside it';
			builder.report(corrupt(undefined, `The parts of ${subject} ${fault} at ${place}.`, name));
		} else if (gapStatus === 'corrupt') {
			builder.report(corrupt(undefined, `No file holds ${subject} at ${place}.`, name));
		} else {
			const statement = `No file holds ${subject} at ${place}. A rank's file is missing.`;
			builder.report(incomplete(undefined, statement, name));
		}
	}
}
