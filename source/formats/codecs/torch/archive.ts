import {UserError} from '../../../core/errors.js';
import type {Value} from '../pickle/values.js';
import type {Storage} from './storage.js';

/** What torch.save wrote: the unpickled value, and where each storage lies. The storages' bytes are not read. */
export type Archive = {root: Value; storages: Storage[]; hasChecksums: boolean};

/** For a file that torch can load and ckptop cannot. `kind` completes "The file is …". */
export function unsupportedArchive(path: string, kind: string): UserError {
	const message = `${path} is ${kind}, which ckptop does not read. Load it with torch and save it again.`;
	return new UserError('unsupported-layout', message, {path});
}
