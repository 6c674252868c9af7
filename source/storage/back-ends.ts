import {localStorage} from './local/storage.js';
import {isUrl, requireSupported} from './location.js';
import {bucketStorage} from './s3/storage.js';
import type {Storage} from './storage.js';

export function storageOf(location: string): Storage {
	if (!isUrl(location)) {
		return localStorage;
	}

	requireSupported(location);
	return bucketStorage;
}
