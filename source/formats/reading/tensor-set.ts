import {sameNumbers} from '../../checkpoint/box.js';
import {findFlaw} from '../../checkpoint/cover.js';
import {corrupt, incomplete} from '../../checkpoint/errors.js';
import type {Tensor} from '../../checkpoint/model.js';
import {PieceList, piecesOf} from '../../checkpoint/pieces.js';
import {formatShape} from '../../text/format.js';
import type {TensorHeader} from '../../codecs/safetensors.js';
import type {CheckpointBuilder} from './builder.js';

export const describeHeader = ({dtype, shape}: Omit<TensorHeader, 'name'>): string => `${dtype} ${formatShape(shape)}`;

export const isSameHeader = (a: Omit<TensorHeader, 'name'>, b: Omit<TensorHeader, 'name'>): boolean => a.dtype === b.dtype && sameNumbers(a.shape, b.shape);

/** Tensors whose pieces arrive file by file. */
export class TensorSet {
	private readonly entries = new Map<string, {header: TensorHeader; pieces: PieceList}>();

	has(name: string): boolean {
		return this.entries.has(name);
	}

	/** The list to add a tensor's pieces to. `file` is blamed if it describes the tensor otherwise than an earlier one. */
	piecesOf({name, dtype, shape}: TensorHeader, file: string): PieceList {
		const header = {name, dtype, shape};
		const entry = this.entries.get(name) ?? {header, pieces: new PieceList(header)};
		if (!isSameHeader(entry.header, header)) {
			throw corrupt(file, `has ${name} as ${describeHeader(header)}, but elsewhere it is ${describeHeader(entry.header)}.`, name);
		}

		this.entries.set(name, entry);
		return entry.pieces;
	}

	delete(name: string): void {
		this.entries.delete(name);
	}

	/** The tensors, proven to be covered. `gap` says what a part that no file holds means in this format. */
	seal(builder: CheckpointBuilder, gap: Gap = 'corrupt'): Tensor[] {
		const tensors = [...this.entries.values()].map(({header, pieces}) => ({...header, fileTable: builder.fileTable, ...pieces.tables()}));
		this.entries.clear();
		proveCovered(builder, tensors, gap);
		return tensors;
	}
}

type Gap = 'corrupt' | 'incomplete';

/** A damaged file leaves gaps in every tensor, which would only bury the cause, so a builder with problems is spared the proof. */
export function proveCovered(builder: CheckpointBuilder, tensors: Tensor[], gap: Gap = 'corrupt'): void {
	for (const tensor of builder.isSound ? tensors : []) {
		const {name, shape} = tensor;
		const flaw = findFlaw(shape, piecesOf(tensor));
		if (flaw?.kind === 'gap') {
			const statement = `No file holds ${name} ${formatShape(shape)} at ${formatShape(flaw.at)}.`;
			builder.report(gap === 'corrupt' ? corrupt(undefined, statement, name) : incomplete(undefined, `${statement} A rank's file is missing.`, name));
		} else if (flaw) {
			builder.report(corrupt(undefined, `The parts of ${name} ${formatShape(shape)} ${flaw.kind === 'overlap' ? 'overlap' : 'reach outside it'} at ${formatShape(flaw.at)}.`, name));
		}
	}
}
