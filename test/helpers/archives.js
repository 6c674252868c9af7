import fs from 'node:fs';
import {saveArchive} from './engine.js';
import {writePickle} from '#source/formats/codecs/pickle/write.js';
import {readArchive} from '#source/formats/codecs/torch/read.js';
import {withByteSource} from '#source/storage/byte-source.js';
import {CheckpointBuilder} from '#source/formats/reading/builder.js';
import {takeArchive, takeFile} from '#source/formats/reading/add-files.js';

export const load = file => withByteSource({path: file, size: fs.statSync(file).size}, readArchive).root;

/** Text that is equal for equal values. A tensor's CRC stands in for its bytes. */
export const fingerprint = value => writePickle(value, {idOf: storage => storage.crc}).toString('hex');

/** Unpickles a torch.save file, lets `change` edit the value in place, and saves it again. */
export async function editArchive(file, change) {
	const builder = new CheckpointBuilder();
	const root = takeArchive(builder, takeFile(builder, {path: file}));
	change(root);
	fs.renameSync(await saveArchive(`${file}.new`, root), file);
}
