import {type DcpContents, dcpOutputs} from '../../formats/dcp/write.js';
import type {WriteRequest, WrittenFiles} from './index.js';

export function write(request: WriteRequest): WrittenFiles {
	const outputs = dcpOutputs({tensors: withPaths(request)}, request.maxShardSize);
	return {outputs, shape: 'directory', sidePrefix: ''};
}

/** A weight keeps its place in the source's state dict, so that the code that saved it can load the result. */
export function withPaths({tensors, source}: WriteRequest): DcpContents['tensors'] {
	const storedPaths = source?.format === 'dcp' ? source.storedPaths?.() : undefined;
	// After a merge only some names may be the source's, and those must not end up apart from the rest.
	const paths = tensors.every(({name}) => storedPaths?.has(name)) ? storedPaths : undefined;
	return tensors.map(tensor => ({path: paths?.get(tensor.name) ?? [tensor.name], tensor}));
}
