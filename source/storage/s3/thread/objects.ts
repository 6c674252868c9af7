// S3's operations on whole objects and ranges.
import {Buffer} from 'node:buffer';
import {createHash} from 'node:crypto';
import {FileError, codeOf} from '../../../core/errors.js';
import {tolerateAsync} from '../../../core/tolerate.js';
import {changedError} from '../../errors.js';
import {originOf} from '../../location.js';
import type {BucketObject} from '../messages.js';
import {type Request, type Response, keyOf} from './http.js';
import {send} from './send.js';
import {parseXml} from './xml.js';

/** With a delimiter, `prefixes` are the directories. `next` is set if more pages follow. */
export type ListingPage = {objects: BucketObject[]; prefixes: string[]; next?: string};

type ListResult = {
	Contents?: Array<{Key: string; Size: string; ETag: string; LastModified: string}>;
	CommonPrefixes?: Array<{Prefix: string}>;
	IsTruncated?: string;
	NextContinuationToken?: string;
	EncodingType?: string;
};

/** How many small requests are made at once. */
export const concurrency = 16;

/** A header gives whole seconds and a listing may give more, but an object must have one version. */
const wholeSeconds = (date: string): number => Math.floor((Date.parse(date) || 0) / 1000) * 1000;

export function unexpectedAnswer(url: string): FileError {
	const message = `The server's answer about ${url} is not one that S3 gives. Check AWS_ENDPOINT_URL.`;
	return new FileError('bucket-error', message, {path: url});
}

/** One page of what lies below a directory: all of it, or only its children. */
export async function listPage(directory: string, isRecursive: boolean, token?: string): Promise<ListingPage> {
	const bucket = originOf(directory);
	const query: Record<string, string> = {'list-type': '2', 'encoding-type': 'url', prefix: keyOf(`${directory}/`)};
	if (!isRecursive) {
		query['delimiter'] = '/';
	}

	if (token !== undefined) {
		query['continuation-token'] = token;
	}

	const {body} = await send({method: 'GET', url: bucket, query});
	const result = parseXml(body)['ListBucketResult'] as ListResult | undefined;
	const next = result?.IsTruncated === 'true' ? result.NextContinuationToken ?? '' : undefined;
	if (result?.IsTruncated === undefined || next === '') {
		throw unexpectedAnswer(directory);
	}

	const urlOf = (key: string): string =>
		`${bucket}/${result.EncodingType === 'url' ? decodeURIComponent(key.replaceAll('+', ' ')) : key}`;
	return {
		objects: (result.Contents ?? []).map(({Key, Size, ETag, LastModified}) => ({
			url: urlOf(Key), size: Number(Size), etag: ETag, modifiedAt: wholeSeconds(LastModified),
		})),
		prefixes: (result.CommonPrefixes ?? []).map(({Prefix}) => urlOf(Prefix)),
		next,
	};
}

export async function listAll(directory: string, isRecursive: boolean): Promise<ListingPage> {
	const pages = [await listPage(directory, isRecursive)];
	while (pages.at(-1)!.next !== undefined) {
		// eslint-disable-next-line no-await-in-loop -- Each page names the next.
		pages.push(await listPage(directory, isRecursive, pages.at(-1)!.next));
	}

	return {objects: pages.flatMap(page => page.objects), prefixes: pages.flatMap(page => page.prefixes)};
}

/** Undefined if there is no such object. */
export async function sendUnlessMissing(request: Request): Promise<Response | undefined> {
	return tolerateAsync(send(request), error => codeOf(error) === 'ENOENT');
}

export async function headObject(url: string): Promise<BucketObject | undefined> {
	const response = await sendUnlessMissing({method: 'HEAD', url});
	return response && {
		url,
		size: Number(response.headers['content-length']),
		etag: response.headers.etag ?? '',
		modifiedAt: wholeSeconds(response.headers['last-modified'] ?? ''),
	};
}

/** Fills `into` from exactly the version that `object` describes. */
export async function getRange({url, etag}: BucketObject, offset: number, into: Uint8Array): Promise<void> {
	const headers = {'if-match': etag, range: `bytes=${offset}-${offset + into.length - 1}`};
	const response = await sendUnlessMissing({method: 'GET', url, headers, into});
	if (!response) {
		throw changedError(url);
	}
}

/** Returns the new ETag. `condition` is an If-Match or If-None-Match header. */
export async function putObject(url: string, content: Uint8Array, condition: Request['headers'] = {}): Promise<string> {
	const headers = {...condition, 'content-md5': createHash('md5').update(content).digest('base64')};
	const response = await send({method: 'PUT', url, headers, body: Buffer.from(content)});
	return response.headers.etag ?? '';
}

export async function deleteObject(url: string): Promise<void> {
	// Without a key, this request would delete the bucket.
	if (keyOf(url) !== '') {
		await sendUnlessMissing({method: 'DELETE', url});
	}
}
