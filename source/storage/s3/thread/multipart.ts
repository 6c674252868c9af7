// S3's operations on multipart uploads.
import {Buffer} from 'node:buffer';
import pMap from 'p-map';
import * as v from 'valibot';
import {FileError} from '../../../core/errors.js';
import {changedError} from '../../errors.js';
import type {BucketObject, PendingUpload, StartedUpload} from '../messages.js';
import {type Request, bucketOf, escapeKey, keyOf} from './http.js';
import {concurrency, sendUnlessMissing, unexpectedAnswer} from './objects.js';
import {send} from './send.js';
import {parseXml} from './xml.js';

export type UploadPart = {upload: StartedUpload; number: number; signal: AbortSignal};

const tagHeader = 'x-amz-meta-ckptop-upload';

function textIn(body: Uint8Array, [element, field]: [string, string], url: string): string {
	const text = (parseXml(body)[element] as Record<string, unknown> | undefined)?.[field];
	if (typeof text !== 'string') {
		throw unexpectedAnswer(url);
	}

	return text;
}

export async function startUpload(target: string, tag: string): Promise<StartedUpload> {
	const {body} = await send({method: 'POST', url: target, query: {uploads: ''}, headers: {[tagHeader]: tag}});
	return {target, tag, uploadId: textIn(body, ['InitiateMultipartUploadResult', 'UploadId'], target)};
}

function partRequest({upload: {target, uploadId}, number, signal}: UploadPart): Request {
	return {method: 'PUT', url: target, query: {partNumber: String(number), uploadId}, signal};
}

/** Returns the part's ETag. The server checks the bytes against `md5`. */
export async function uploadPart(part: UploadPart, body: Uint8Array, md5: string): Promise<string> {
	const {headers} = await send({...partRequest(part), body, headers: {'content-md5': md5}});
	if (headers.etag === undefined) {
		throw unexpectedAnswer(part.upload.target);
	}

	return headers.etag;
}

/** Returns the part's ETag. It copies whatever is at the source's key now, since R2 takes no condition on that. */
export async function copyPart(part: UploadPart, source: BucketObject, start: number, length: number): Promise<string> {
	const headers: Record<string, string> = {
		'x-amz-copy-source': `/${bucketOf(source.url)}/${escapeKey(keyOf(source.url))}`,
	};
	// Amazon takes no range of a small object.
	if (length < source.size) {
		headers['x-amz-copy-source-range'] = `bytes=${start}-${start + length - 1}`;
	}

	try {
		const {body} = await send({...partRequest(part), headers, isSlow: true});
		return textIn(body, ['CopyPartResult', 'ETag'], part.upload.target);
	} catch (error) {
		throw error instanceof FileError && error.fields['s3_code'] === 'NoSuchKey' ? changedError(source.url) : error;
	}
}

export type StoredPart = {etag: string; size: number};

const partsSchema = v.object({
	IsTruncated: v.optional(v.string()),
	Part: v.optional(v.array(v.object({PartNumber: v.string(), ETag: v.string(), Size: v.string()})), []),
});

/** The parts that the server has, by their numbers. */
export async function listParts(upload: StartedUpload, after = '0'): Promise<Map<number, StoredPart>> {
	const query = {uploadId: upload.uploadId, 'part-number-marker': after};
	const {body} = await send({method: 'GET', url: upload.target, query});
	const {IsTruncated, Part} = v.parse(partsSchema, parseXml(body)['ListPartsResult']);
	const last = Part.at(-1)?.PartNumber ?? after;
	const rest = IsTruncated === 'true' && Number(last) > Number(after) ? await listParts(upload, last) : [];
	const page = Part.map(part => [Number(part.PartNumber), {etag: part.ETag, size: Number(part.Size)}] as const);
	return new Map([...page, ...rest]);
}

/** Whether the object at the upload's key came from that upload. */
export async function isCompleted({target, tag}: StartedUpload): Promise<boolean> {
	const response = await sendUnlessMissing({method: 'HEAD', url: target});
	return response?.headers[tagHeader] === tag;
}

/** Makes the object appear. It never replaces one. */
export async function completeUpload(upload: PendingUpload): Promise<void> {
	const parts = upload.etags
		.map((etag, index) => `<Part><PartNumber>${index + 1}</PartNumber><ETag>${etag}</ETag></Part>`);
	try {
		const {body} = await send({
			method: 'POST',
			url: upload.target,
			query: {uploadId: upload.uploadId},
			headers: {'if-none-match': '*', 'content-type': 'application/xml'},
			body: Buffer.from(`<CompleteMultipartUpload>${parts.join('')}</CompleteMultipartUpload>`),
			isSlow: true,
		});
		textIn(body, ['CompleteMultipartUploadResult', 'ETag'], upload.target);
	} catch (error) {
		// An earlier try may have succeeded, and only its answer was lost.
		if (!await isCompleted(upload).catch(() => false)) {
			throw error;
		}
	}
}

export async function abortUploads(uploads: StartedUpload[]): Promise<void> {
	const abort = async ({target, uploadId}: StartedUpload) =>
		sendUnlessMissing({method: 'DELETE', url: target, query: {uploadId}});
	await pMap(uploads, abort, {concurrency});
}
