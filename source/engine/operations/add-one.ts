import {volume} from '../../core/box.js';
import {type Expression, cast, headerOf} from '../../core/expression.js';
import {singlesAt} from '../worker/memory.js';
import type {Operation} from './operation.js';

/** Adds 1 in float32. It is for small tensors, such as Gemma's norms, which are stored as their difference from 1. */
export const addOne = (input: Expression): Expression =>
	({...headerOf(input), dtype: 'F32', operation: 'addOne', inputs: [cast(input, 'F32')]});

const operation: Operation = {
	compute({inputs: [input]}, box, pointer, source) {
		source.evaluate(input!, box, pointer);
		const values = singlesAt(pointer, volume(box.size));
		values.set(values.map(value => value + 1));
		return 0;
	},
};

export default operation;
