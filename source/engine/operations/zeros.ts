import {volume} from '../../core/box.js';
import {widthOf} from '../../core/dtypes.js';
import {bytesAt} from '../worker/memory.js';
import type {Operation} from './operation.js';

const operation: Operation = {
	compute({dtype}, box, pointer) {
		bytesAt(pointer, volume(box.size) * widthOf(dtype)).fill(0);
		return 0;
	},
};

export default operation;
