import {volume} from '../../core/box.js';
import {type FloatDtype, widthOf} from '../../core/dtypes.js';
import {convertFloats} from '../worker/floats.js';
import {countNonFinite} from '../worker/scan.js';
import type {Operation} from './operation.js';

const operation: Operation = {
	compute({dtype, inputs: [input]}, box, pointer, source) {
		const count = volume(box.size);
		return source.withValues(input!, box, values => {
			const from = {dtype: input!.dtype as FloatDtype, pointer: values, count};
			const to = {dtype: dtype as FloatDtype, pointer, count};
			convertFloats(from, to, count);
			const canOverflow = widthOf(to.dtype) <= widthOf(from.dtype);
			const infinite = canOverflow ? countNonFinite(to).inf : 0;
			return infinite === 0 ? 0 : infinite - countNonFinite(from).inf;
		});
	},
};

export default operation;
