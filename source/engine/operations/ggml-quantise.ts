import {type Box, volume} from '../../core/box.js';
import {DamageError, UserError} from '../../core/errors.js';
import {type Computed, type Expression, type Header, cast, headerOf} from '../../core/expression.js';
import {ggmlBytes, ggmlTypes} from '../../core/ggml-types.js';
import {listSome} from '../../core/text.js';
import {kernels} from '../worker/kernels.js';
import {countNonFinite} from '../worker/scan.js';
import {blocksUnder, elementsOfBlocks, roundOutToBlocks, withWholeBox} from './blocks.js';
import type {Operation} from './operation.js';

export type BlockType = 'Q8_0' | 'Q4_0' | 'Q5_0' | 'Q5_1' | 'Q4_K' | 'Q5_K' | 'Q6_K';

type Settings = {type: BlockType};
type Kernels = Record<`quantise${BlockType}`, (from: number, to: number, blocks: number) => number>;

/** The bytes of a tensor's blocks. Its rows must be a whole number of blocks long. */
export function ggmlQuantise(input: Expression, type: BlockType): Computed & Settings {
	const shape = input.shape.with(-1, ggmlBytes(type, input.shape.at(-1)!));
	return {...headerOf(input), dtype: 'U8', shape, operation: 'ggmlQuantise', type, inputs: [cast(input, 'F32')]};
}

const alongRows = (shape: number[], length: number): number[] => shape.map(() => 1).with(-1, length);

function valuesUnder({type, shape, inputs}: Computed<Header> & Settings, box: Box): Box {
	const {values, bytes} = ggmlTypes[type];
	return elementsOfBlocks(blocksUnder(box, alongRows(shape, bytes)), alongRows(shape, values), inputs[0]!.shape);
}

const operation: Operation<Settings> = {
	roundOut: ({type, shape}, box) => roundOutToBlocks(box, alongRows(shape, ggmlTypes[type].bytes), shape),
	inputBoxes: (node, box) => [valuesUnder(node, box)],
	cost: () => ({largeInputs: 0}),
	compute(node, box, pointer, source) {
		const {name: tensor, type, inputs: [input]} = node;
		const inputBox = valuesUnder(node, box);
		const count = volume(inputBox.size);
		withWholeBox(source, input!, inputBox, values => {
			const {nan, inf} = countNonFinite({dtype: 'F32', pointer: values, count});
			if (nan + inf > 0) {
				const files = source.filesOf(input!, inputBox);
				const message = `${tensor} holds ${nan > 0 ? 'NaN' : 'Inf'}, which cannot be quantised. `
					+ `It is read from ${listSome(files, 2)}.`;
				throw new DamageError({status: 'non-finite', message, tensor, file: files[0]});
			}

			if (kernels<Kernels>()[`quantise${type}`](values, pointer, count / ggmlTypes[type].values) > 0) {
				const message = `${tensor} has values that are too large for ${type}, whose scales are float16.`;
				throw new UserError('non-finite', message, {tensor});
			}
		});
		return 0;
	},
};

export default operation;
