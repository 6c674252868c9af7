import {UserError} from '../checkpoint/errors.js';
import {localStorage} from './local/storage.js';
import {isUrl, requireSupported} from './location.js';
import type {Storage} from './storage.js';

export function storageOf(location: string): Storage {
	if (!isUrl(location)) {
		return localStorage;
	}

	requireSupported(location);
	throw new UserError('unsupported-scheme', `${location} is in a bucket, which ckptop cannot reach.`);
}
