import fs from 'node:fs';
import {saveArchive} from './engine.js';
import {writePickle} from '#source/codecs/pickle/write.js';
import {readArchive} from '#source/codecs/torch/read.js';
import {withByteSource} from '#source/storage/byte-source.js';
import {CheckpointBuilder} from '#source/formats/reading/builder.js';
import {takeArchive, takeFile} from '#source/formats/reading/add-files.js';

export const load = file => withByteSource({path: file, size: fs.statSync(file).size}, readArchive).root;

/** Equal for equal values, with tensors known by their CRC. */
export const fingerprint = value => writePickle(value, {idOf: storage => storage.crc}).toString('hex');

/** Lets `change` edit a torch.save file's graph in place. */
export async function editArchive(file, change) {
	const draft = new CheckpointBuilder();
	const root = takeArchive(draft, takeFile(draft, {path: file}));
	change(root);
	fs.renameSync(await saveArchive(`${file}.new`, root), file);
}
