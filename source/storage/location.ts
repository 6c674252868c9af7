// Stands in for `node:path` where a path may also be a URL, since `path.join` turns `s3://bucket` into `s3:/bucket`.
import path from 'node:path';
import isPathInside from 'is-path-inside';
import {UserError} from '../core/errors.js';

export const sep = '/';

const originPattern = /^[a-z][a-z\d+.-]+:\/\/[^/]*/i;

/** The `s3://bucket` that a URL starts with. It is empty for a local path. */
export const originOf = (location: string): string => originPattern.exec(location)?.[0] ?? '';

export const isUrl = (location: string): boolean => originPattern.test(location);

export const isAbsolute = (location: string): boolean => isUrl(location) || path.isAbsolute(location);

/** What follows the origin, as an absolute path. A local path is returned as it is. */
function pathOf(location: string): string {
	const origin = originOf(location);
	return origin === '' ? location : location.slice(origin.length) || '/';
}

/** A URL never ends in a slash, so that each object and prefix has one spelling. */
const withOrigin = (origin: string, rest: string): string => origin === '' ? rest : origin + rest.replace(/\/$/, '');

export function join(first: string, ...names: string[]): string {
	return withOrigin(originOf(first), path.join(pathOf(first), ...names));
}

/** The top of a bucket is its own parent, as `/` is. */
export const dirname = (location: string): string => withOrigin(originOf(location), path.dirname(pathOf(location)));

export const basename = (location: string, suffix?: string): string => path.basename(location, suffix);

export const extname = (location: string): string => path.extname(pathOf(location));

/** Where no relative path leads from one to the other, as from a disk to a bucket, the result is `to`. */
export function relative(from: string, to: string): string {
	return originOf(from) === originOf(to) ? path.relative(pathOf(from), pathOf(to)) : to;
}

/** Whether `inner` is `outer` or lies below it, going by their names alone. */
export function isWithin(inner: string, outer: string): boolean {
	return inner === outer || (originOf(inner) === originOf(outer) && isPathInside(pathOf(inner), pathOf(outer)));
}

/** An absolute path or a URL, as `path.resolve` would give. It refuses a URL that no back end serves. */
export function resolve(...parts: string[]): string {
	const start = parts.findLastIndex(part => isAbsolute(part));
	const [first = '', ...names] = parts.slice(Math.max(0, start));
	if (!isUrl(first)) {
		return path.resolve(first, ...names);
	}

	requireSupported(first);
	return join(first.replace(/^s3/i, 's3'), ...names);
}

export function requireSupported(url: string): void {
	const [scheme = '', bucket = ''] = originOf(url).split('://');
	if (scheme.toLowerCase() !== 's3') {
		const advice = ['gs', 'gcs', 'r2'].includes(scheme)
			? 'Reach it as s3://BUCKET/PREFIX, with AWS_ENDPOINT_URL set to the service\'s S3 endpoint.'
			: 'Give a local path or s3://BUCKET/PREFIX.';
		const message = `${url} is a ${scheme}:// URL, which ckptop cannot read or write. ${advice}`;
		throw new UserError('unsupported-scheme', message, {path: url, scheme});
	}

	if (!/^[\w.-]+$/.test(bucket)) {
		throw new UserError('invalid-url', `${url} does not name a bucket. Write s3://BUCKET/PREFIX.`, {path: url});
	}
}
