// Pickles DCP's `.metadata`. It uses no class but these, since Megatron reads the file through an allow-list.
import type {Buffer} from 'node:buffer';
import type {Box} from '../../core/box.js';
import {torchNames} from '../../core/dtypes.js';
import type {Header} from '../../core/expression.js';
import {getOrInsert} from '../../core/collections.js';
import {type Dict, Global, Instance, Tuple, type Value, dict, tuple} from '../codecs/pickle/values.js';
import {writePickle} from '../codecs/pickle/write.js';
import type {Key} from '../format.js';

/** Where an archive lies in a `.distcp` file. */
export type ChunkPlace = {file: string; offset: number; length: number};

export type WrittenTensor = {
	/** Its keys in the state dict. DCP knows it by these, joined with dots. */
	path: Key[];
	header: Header;
	chunks: Array<{box: Box; place: ChunkPlace}>;
};

const metadataModule = 'torch.distributed.checkpoint.metadata';

export function pickleMetadata(tensors: WrittenTensor[], objects: Map<string, ChunkPlace>): Buffer {
	const descriptions: Dict = new Map();
	const places: Dict = new Map();
	const storageInfos = new Map<ChunkPlace, Instance>();
	const addPlace = (key: string, offset: Value, place: ChunkPlace): void => {
		const index = newObject('MetadataIndex', dict({fqn: key, offset, index: null}));
		places.set(index, getOrInsert(storageInfos, place, () => storageInfo(place)));
	};

	for (const {path, header, chunks} of tensors) {
		const key = path.join('.');
		descriptions.set(key, describeTensor(header, chunks.map(({box}) => box)));
		for (const {box, place} of chunks) {
			addPlace(key, torchSize(box.start), place);
		}
	}

	const pickled = newObject('BytesStorageMetadata', undefined);
	for (const [key, place] of objects) {
		descriptions.set(key, pickled);
		addPlace(key, null, place);
	}

	const isNested = tensors.some(({path}) => path.length > 1);
	return writePickle(newObject('Metadata', dict({
		state_dict_metadata: descriptions,
		planner_data: isNested ? new Map(tensors.map(({path}) => [path.join('.'), new Tuple(path)])) : null,
		storage_data: places,
		storage_meta: null,
		version: '1.0.0',
	})));
}

function describeTensor({dtype, shape}: Header, chunks: Box[]): Instance {
	const strided = new Instance(new Global('torch.serialization', '_get_layout'), ['torch.strided']);
	const contiguous = new Instance(new Global(metadataModule, '_MEM_FORMAT_ENCODING'), [0]);
	const [requiresGrad, pinMemory] = [false, false];
	const properties = tuple(new Global('torch', torchNames[dtype]), strided, requiresGrad, contiguous, pinMemory);
	return newObject('TensorStorageMetadata', dict({
		properties: newObject('TensorProperties', properties),
		size: torchSize(shape),
		chunks: chunks.map(({start, size}) =>
			newObject('ChunkStorageMetadata', dict({offsets: torchSize(start), sizes: torchSize(size)}))),
	}));
}

function storageInfo({file, offset, length}: ChunkPlace): Instance {
	const state = dict({relative_path: file, offset, length});
	return newObject('_StorageInfo', state, 'torch.distributed.checkpoint.filesystem');
}

const torchSize = (lengths: number[]): Instance => new Instance(new Global('torch', 'Size'), [new Tuple(lengths)]);

function newObject(className: string, state: Value | undefined, module = metadataModule): Instance {
	const instance = new Instance(new Global(module, className), [], true);
	instance.state = state;
	return instance;
}
