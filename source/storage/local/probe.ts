import {Buffer} from 'node:buffer';
import path from 'node:path';
import type {ErrorCode} from '../../core/error-codes.js';
import {FileError, codeOf} from '../../core/errors.js';
import {makeDirectory, remove} from '../files.js';
import {withOpenFile} from '../open-file.js';
import {rename} from './disk.js';

const unsupportedCodes = new Set(['ENOTSUP', 'EOPNOTSUPP', 'ENOSYS', 'EINVAL', 'EPERM', 'EXDEV', 'ESPIPE']);

/** Some bucket mounts take only whole files, written front to back. Better to learn that now than after an hour. */
export function requireOrdinaryFilesystem(staging: string, destination: string): void {
	const lacks = (ability: string, code: string): FileError => {
		const message = `The filesystem of ${destination} does not support ${ability} (${code}), as with some bucket `
			+ 'mounts. Write to the bucket\'s s3:// URL, or to a local disk.';
		return new FileError(code as ErrorCode, message, {path: destination});
	};

	const probe = (ability: string, operation: () => void): void => {
		try {
			operation();
		} catch (error) {
			throw unsupportedCodes.has(codeOf(error) ?? '') ? lacks(ability, codeOf(error)!) : error;
		}
	};

	const directory = path.join(staging, 'probe');
	const file = path.join(directory, 'file');
	const found = Buffer.alloc(2);
	makeDirectory(directory);
	probe('writes at an offset', () => {
		withOpenFile(file, 'create', opened => {
			opened.write(Buffer.from('b'), 1);
		});
		withOpenFile(file, 'update', opened => {
			opened.write(Buffer.from('a'), 0);
		});
	});
	withOpenFile(file, 'read', opened => {
		opened.read(found, 0);
	});
	if (found.toString() !== 'ab') {
		throw lacks('writes at an offset', 'ESPIPE');
	}

	const renamed = path.join(staging, 'probed');
	probe('rename', () => {
		rename(directory, renamed);
	});
	remove(renamed);
}
