// What a save from Megatron-Core needs beyond plain DCP.
import {incomplete, unlessDamaged} from '../../core/errors.js';
import type {Tensor} from '../../core/checkpoint.js';
import {type Piece, PieceList, piecesOf} from '../../core/pieces.js';
import {asRecord, readJson} from '../codecs/json.js';
import * as path from '../../storage/location.js';
import type {Leaf} from '../format.js';
import {takeContainer, takeFile} from '../reading/add-files.js';
import type {CheckpointBuilder} from '../reading/builder.js';
import type {FileRole} from '../roles.js';

export const backendFile = 'metadata.json';
const commonStateFile = 'common.pt';

/** Megatron loads no save without `metadata.json` and its common state, which is a file or, from 0.19, a DCP entry. */
export function checkMegatronFiles(
	builder: CheckpointBuilder,
	directory: string,
	names: string[],
	keys: string[],
): void {
	const backendPath = path.join(directory, backendFile);
	const commonPath = path.join(directory, commonStateFile);
	const hasCommonEntry = keys.some(key => key.startsWith('common_state/shard_'));
	let isMegatron = hasCommonEntry || keys.some(key => key.includes('_extra_state/shard_'));
	if (names.includes(backendFile)) {
		builder.indexFiles.push(backendPath);
		const backends = asRecord(builder.attempt(() => readJson(backendPath)));
		isMegatron ||= 'sharded_backend' in backends;
	} else if (isMegatron) {
		builder.report(incomplete(backendPath, 'is missing. Megatron writes it last, and loads no save without it.'));
	}

	if (isMegatron && names.includes(commonStateFile)) {
		builder.attempt(() => {
			takeContainer(builder, takeFile(builder, {path: commonPath}));
		});
	} else if (isMegatron && !hasCommonEntry) {
		builder.report(incomplete(commonPath, 'is missing, and Megatron loads no save without its common state.'));
	}
}

/** Megatron adds two files to each DCP directory, also under another trainer such as verl. */
export function megatronFiles(directory: string, names: string[]): Array<[string, FileRole]> {
	const backends = names.includes(backendFile) && unlessDamaged(() => readJson(path.join(directory, backendFile)));
	const isMegatrons = 'sharded_backend' in asRecord(backends) || names.includes(commonStateFile);
	return isMegatrons ? [[backendFile, 'trainer-state'], [commonStateFile, 'trainer-state']] : [];
}

const bucketKey = /(?:^|\.)optimizer\.distributed\..*\.bucket_idx_\d+\./;
const parameterAlignment = 64;

/**
The distributed optimizer saves flat buckets, in which each parameter begins at a multiple of 64 elements.
Each gap between them is a chunk of uninitialised memory, which may hold NaN. This leaves those chunks out.
*/
export function withoutBucketPadding(leaf: Leaf): Leaf {
	const {tensor} = leaf;
	return tensor?.shape.length === 1 && bucketKey.test(tensor.name) ? {...leaf, tensor: closeGaps(tensor)} : leaf;
}

function isPadding({start: [start = 0], size: [length = 0]}: Piece): boolean {
	return length < parameterAlignment && (start + length) % parameterAlignment === 0;
}

function closeGaps(bucket: Tensor): Tensor {
	const kept = piecesOf(bucket).filter(piece => !isPadding(piece));
	const shape = [kept.reduce((sum, {size}) => sum + size[0]!, 0)];
	const pieces = new PieceList({dtype: bucket.dtype, shape});
	let start = 0;
	for (const piece of kept) {
		pieces.add({start: [start], size: piece.size}, piece);
		start += piece.size[0]!;
	}

	return {...bucket, shape, ...pieces.tables()};
}
