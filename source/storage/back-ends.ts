import {localCapabilities, localStorage} from './local/storage.js';
import {isUrl, requireSupported} from './location.js';
import {bucketCapabilities, bucketStorage} from './s3/storage.js';
import type {BackEnd, Capabilities} from './storage.js';

export function storageOf(location: string): BackEnd {
	if (!isUrl(location)) {
		return localStorage;
	}

	requireSupported(location);
	return bucketStorage;
}

/** Never throws, so a form may ask about a half-typed URL. */
export const capabilitiesOf = (location: string): Capabilities =>
	isUrl(location) ? bucketCapabilities : localCapabilities;

export const isSameBackEnd = (a: string, b: string): boolean => isUrl(a) === isUrl(b);
