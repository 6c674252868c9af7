import {type Box, volume, windows} from '../core/box.js';
import {type Expression, type Header, isStored, isView} from '../core/expression.js';
import {evaluatedBox} from './operands.js';

/** As `windows`, but a cut never goes through the rows or blocks that an operation computes together. */
export function cutBetweenBlocks<Stored extends Header>(tensor: Expression<Stored>, box: Box, most: number): Box[] {
	const element = {start: box.start, size: box.size.map(() => 1)};
	const block = isStored(tensor) || isView(tensor) ? 1 : volume(evaluatedBox(tensor, element).size);
	return [...windows(box, Math.max(block, most - (most % block)))];
}
