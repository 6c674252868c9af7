// What the torch_checkpointing library writes for torchtitan 0.4: `ITEM_RANK.pt` for each rank, then `metadata.pkl`.
import {corrupt, incomplete} from '../../core/errors.js';
import {isCount, limits, requireWithin} from '../../core/limits.js';
import {readHead} from '../../storage/byte-source.js';
import {describeFile, listDirectory} from '../../storage/files.js';
import * as path from '../../storage/location.js';
import {readPickle} from '../codecs/pickle/read.js';
import {asDict, dict, lookUp} from '../codecs/pickle/values.js';
import type {Format, OpenCheckpoint, OpenOptions} from '../format.js';
import {RankJoiner} from '../nested/rank-joiner.js';
import {readState} from '../nested/state.js';
import {takeArchive, takeContainer, takeFile} from '../reading/add-files.js';
import {CheckpointBuilder, rankFiles} from '../reading/builder.js';
import type {FileRole} from '../roles.js';
import {shardLocator} from './join.js';

const indexName = 'metadata.pkl';
const itemRoles = new Map<string, FileRole>([
	['model', 'weights'],
	['ema', 'weights'],
	['optimizer', 'optimizer'],
	['lr_scheduler', 'scheduler'],
	['dataloader', 'dataloader'],
	['train_state', 'trainer-state'],
]);
const itemFile = new RegExp(String.raw`^(${[...itemRoles.keys()].join('|')})_\d+\.pt$`);

const itemOf = (name: string): string | undefined => itemFile.exec(name)?.[1];

export const torchCheckpointing: Format = {
	name: 'dtensor',
	claims: isItemDirectory,
	parts: new RegExp(String.raw`${itemFile.source}|^metadata\.pkl$`),
	layout: {
		signature: /^(?:metadata\.pkl|train_state_0\.pt)$/,
		files: [],
		indexedFiles(_, names) {
			const items = names.filter(name => itemOf(name));
			const roles = items.map((name): [string, FileRole] => [name, itemRoles.get(itemOf(name)!)!]);
			return items.length > 0 ? [[indexName, 'weights'], ...roles] : [];
		},
		markers: [indexName],
	},
	hasKeys: true,
	open,
};

// A loop's run may hold model_100.pt and a metadata.pkl of its own.
function isItemDirectory(names: string[], directory: string, isNamedAsSave: boolean): boolean {
	const index = names.includes(indexName) ? describeFile(path.join(directory, indexName)) : undefined;
	const hasItems = names.some(name => itemOf(name));
	return isNamedAsSave
		? hasItems && (index !== undefined || names.some(name => itemOf(name) === 'train_state'))
		: hasItems && index !== undefined && readHead(index, 256).includes('nested_path_to_metadata');
}

function readIndex(file: string): {worldSize: number; items: string[]} {
	const stored = describeFile(file);
	if (!stored) {
		throw incomplete(file, 'is missing. It is written last, so the save has not finished.');
	}

	requireWithin(file, 'bytes', stored.size, limits.pickleBytes);
	const {value} = readPickle(readHead(stored, stored.size), file);
	const worldSize = lookUp(value, 'world_size');
	if (!isCount(worldSize) || worldSize === 0) {
		throw corrupt(file, 'gives no world_size.');
	}

	requireWithin(file, 'ranks', worldSize, limits.worldSize);
	const listed = asDict(lookUp(value, 'metadata'));
	return {worldSize, items: [...itemRoles.keys()].filter(item => listed?.has(item))};
}

function open(directory: string, options: OpenOptions): OpenCheckpoint {
	const builder = new CheckpointBuilder();
	const index = path.join(directory, indexName);
	const {worldSize, items: listed} = readIndex(index);
	builder.indexFiles.push(index);

	// Every rank writes every item.
	const items = [...new Set(['model', ...listed, ...listDirectory(directory).flatMap(name => itemOf(name) ?? [])])];
	const files = items.flatMap(item =>
		rankFiles(worldSize, rank => path.join(directory, `${item}_${rank}.pt`)).map(file => ({...file, item})));

	const joiner = new RankJoiner(builder, shardLocator(worldSize, new Set(), () => true));
	builder.attemptEach(builder.present(files, worldSize), ({item, ...file}) => {
		const isWanted = itemRoles.get(item) === 'weights'
			|| (item === 'optimizer' && options.optimizer === true)
			|| (item === 'train_state' && file.rank === 0);
		if (isWanted) {
			joiner.add(file, dict({[item]: takeArchive(builder, takeFile(builder, file))}));
		} else {
			takeContainer(builder, takeFile(builder, file));
		}
	});

	const state = readState(builder, joiner.finish(), options);
	return builder.finish({
		format: 'dtensor',
		path: directory,
		...state,
		worldSize,
		hasOptimizer: items.includes('optimizer'),
		embedded: [
			...items.includes('lr_scheduler') ? ['scheduler' as const] : [],
			...items.includes('dataloader') ? ['dataloader' as const] : [],
		],
		isData: name => name === indexName || itemFile.test(name),
	});
}
