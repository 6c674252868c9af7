// The weights of a distributed checkpoint, for the three writers whose formats are built on it.
import type {Expression} from '../../core/expression.js';
import type {Output, Segment} from '../../engine/plan.js';
import {mostBytesPerFileInParts} from '../../engine/split.js';
import {dcpOutputs} from '../../formats/dcp/write.js';
import type {OpenCheckpoint} from '../../formats/format.js';
import type {WriterOptions} from './writer.js';

type DcpWeights = {
	tensors: Expression[];
	/** The checkpoint whose own names the tensors have, if they do. */
	source?: OpenCheckpoint;
	objects?: Map<string, Segment[]>;
};

/** A weight keeps its place in the source's state dict, so that the code that saved it can load the result. */
export function dcpFiles({tensors, source, objects}: DcpWeights, {maxShardSize, inParts}: WriterOptions): Output[] {
	const storedPaths = source?.format === 'dcp' ? source.storedPaths?.() : undefined;
	// After a merge only some names may be the source's, and those must not end up apart from the rest.
	const paths = tensors.every(({name}) => storedPaths?.has(name)) ? storedPaths : undefined;
	const placed = tensors.map(tensor => ({path: paths?.get(tensor.name) ?? [tensor.name], tensor}));
	return dcpOutputs({tensors: placed, objects}, maxShardSize ?? (inParts ? mostBytesPerFileInParts : undefined));
}
