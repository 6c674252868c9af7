// The index of a sharded model, which says in which file each tensor lies.
import * as v from 'valibot';
import {groupBy} from '../../core/collections.js';
import {unlessDamaged} from '../../core/errors.js';
import {describeFile} from '../../storage/files.js';
import {asRecord, isRecord, readJson} from '../codecs/json.js';
import {conform, namedSchema} from '../codecs/schema.js';

const indexSchema = v.object({weight_map: namedSchema(v.string())});

/** Below this, an index is cheap to read again. */
const leastCachedBytes = 2 ** 20;

/** The inventory, the reader and the digests each ask for an index's shards, and it may be 12 MB of JSON. */
let lastListed: {index: string; version: string; shards: string[] | undefined} | undefined;

/** The names of the tensors, by the name of their file. */
export function readIndex(index: string): Map<string, string[]> {
	const json = readJson(index);
	const {weight_map: places} = asRecord(json);
	// The schema is asked only to say what is wrong, since it would copy the whole table twice.
	if (!isRecord(places) || Object.values(places).some(file => typeof file !== 'string')) {
		conform(indexSchema, json, index);
	}

	const files = places as Record<string, string>;
	return groupBy(Object.keys(files), tensor => files[tensor]!);
}

/** Undefined if the index is damaged, or lists none. */
export function shardsListedIn(index: string): string[] | undefined {
	const {size = 0, version = ''} = describeFile(index) ?? {};
	if (size < leastCachedBytes || lastListed?.index !== index || lastListed.version !== version) {
		const {weight_map: places} = asRecord(unlessDamaged(() => readJson(index)));
		const shards = new Set(Object.values(asRecord(places)).filter(name => typeof name === 'string'));
		lastListed = {index, version, shards: shards.size > 0 ? [...shards] : undefined};
	}

	return lastListed.shards;
}
