import {type DcpContents, dcpOutputs} from '../dcp/write.js';
import type {WriteRequest, WrittenFiles} from './index.js';

export function write(request: WriteRequest): WrittenFiles {
	const outputs = dcpOutputs({tensors: withPaths(request)}, request.maxShardSize);
	return {outputs, shape: 'directory', sidePrefix: ''};
}

/** A weight keeps its place in the source's state dict, so that the code that saved it can load the result. */
export function withPaths({tensors, source}: WriteRequest): DcpContents['tensors'] {
	const storedPaths = source?.format === 'dcp' ? source.storedPaths?.() : undefined;
	return tensors.map(tensor => ({path: storedPaths?.get(tensor.name) ?? [tensor.name], tensor}));
}
