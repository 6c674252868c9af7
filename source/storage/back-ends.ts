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

// Unlike `storageOf` it never throws, so a form may ask about a half-typed URL.
const backEndOf = (location: string): BackEnd => isUrl(location) ? bucketStorage : localStorage;

export const capabilitiesOf = (location: string): Capabilities => backEndOf(location).capabilities;

export const isSameBackEnd = (a: string, b: string): boolean => backEndOf(a) === backEndOf(b);
