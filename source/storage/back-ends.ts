import {localStorage} from './local/storage.js';
import {isUrl, requireSupported} from './location.js';
import {bucketStorage} from './s3/storage.js';
import type {BackEnd, Capabilities} from './storage.js';

export function storageOf(location: string): BackEnd {
	if (!isUrl(location)) {
		return localStorage;
	}

	requireSupported(location);
	return bucketStorage;
}

/** Never throws, so a form may ask it of a half-typed URL. */
export function capabilitiesOf(location: string): Capabilities {
	return (isUrl(location) ? bucketStorage : localStorage).capabilities;
}
