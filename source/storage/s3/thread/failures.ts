// What a failed request means: whether to try again, and what to tell users.
import type {ErrorCode} from '../../../core/error-codes.js';
import {FileError, codeOf, messageOf} from '../../../core/errors.js';
import {changedError} from '../../errors.js';
import {type Request, type Response, bucketOf} from './http.js';
import {parseXml} from './xml.js';

/** An error from the server. `code` is S3's name for it, which the answer to a HEAD lacks. */
export type ErrorResponse = {status: number; code: string; message: string; region?: string};

const retryableStatuses = new Set([408, 429, 500, 502, 503, 504]);
const retryableCodes = new Set([
	'RequestTimeout',
	'SlowDown',
	'InternalError',
	'BadDigest',
	'IncompleteBody',
	'ConditionalRequestConflict',
	'OperationAborted',
]);
const expiredCodes = new Set(['ExpiredToken', 'TokenRefreshRequired', 'InvalidToken', 'InvalidTokenId']);
const regionCodes = new Set(['AuthorizationHeaderMalformed', 'IllegalLocationConstraintException', 'InvalidRegion']);

export function errorResponseIn(response: Response, request: Request, signedFor: string): ErrorResponse | undefined {
	const {method, isSlow} = request;
	const {status, headers, body} = response;
	// Slow work sends its status before it is done, so a failure can come inside a 200.
	if (status < 300 && !isSlow) {
		return undefined;
	}

	const error = parseXml(body)['Error'] as {Code?: string; Message?: string; Region?: string} | undefined;
	if (status < 300 && !error) {
		return undefined;
	}

	const region = headers['x-amz-bucket-region'] as string | undefined ?? error?.Region;
	// A wrong region or an expired token is the usual reason for a 400 that has no body to say so.
	const likelyCode = (region ?? signedFor) === signedFor ? 'InvalidToken' : 'InvalidRegion';
	const code = error?.Code ?? (method === 'HEAD' && status === 400 ? likelyCode : '');
	return {status, code, message: error?.Message ?? '', region};
}

export const isRetryable = ({status, code}: ErrorResponse): boolean =>
	retryableStatuses.has(status) || retryableCodes.has(code);
export const isExpired = ({code}: ErrorResponse): boolean => expiredCodes.has(code);
export const isWrongRegion = ({status, code}: ErrorResponse): boolean =>
	[301, 307].includes(status) || regionCodes.has(code);

/** A certificate that cannot be trusted will be no better at the next try. */
export const isCertificateError = (error: unknown): boolean => /CERT|^UNABLE_TO_|^ERR_SSL/.test(codeOf(error) ?? '');

const verbs = {GET: 'read', HEAD: 'read', PUT: 'write', POST: 'write', DELETE: 'remove'};

function subjectOf({method, url, query}: Request): {path: string; opening: string} {
	const prefix = query?.['prefix'];
	const path = prefix === undefined ? url : `${url}/${prefix}`.replace(/\/$/, '');
	return {path, opening: `Cannot ${prefix === undefined ? verbs[method] : 'list'} ${path}`};
}

type Server = {host: string; region: string};

export function responseError(rejection: ErrorResponse, request: Request, {host, region}: Server): FileError {
	const {path, opening} = subjectOf(request);
	const {status, code} = rejection;
	const failure = (kind: ErrorCode, reason: string): FileError =>
		new FileError(kind, `${opening}: ${reason}`, {path, status, s3_code: code});

	if (code === 'NoSuchBucket') {
		// A copy goes into an upload that the server has just begun, so the bucket that it lacks is the source's.
		const source = request.headers?.['x-amz-copy-source']?.split('/')[1];
		const reason = source === undefined
			? `${host} has no bucket ${bucketOf(path)}. Check its name, and AWS_ENDPOINT_URL.`
			: `the server that has ${bucketOf(path)} has no bucket ${source} to copy from. Copy through a disk.`;
		return failure('no-such-bucket', reason);
	}

	if (code === 'InvalidAccessKeyId' || code === 'SignatureDoesNotMatch') {
		const wrong = code === 'InvalidAccessKeyId' ? 'access key' : 'secret key';
		return failure('bad-credentials', `${host} does not accept the ${wrong}. Check your AWS variables or profile.`);
	}

	if (isExpired(rejection)) {
		return failure('bad-credentials', 'the session token has expired or is not valid. Renew your AWS credentials.');
	}

	if (isWrongRegion(rejection)) {
		const right = rejection.region === undefined ? 'to the bucket\'s region' : `to ${rejection.region}`;
		return failure('wrong-region', `the bucket is not in ${region}. Set AWS_REGION ${right}.`);
	}

	if (status === 412) {
		const hadToBeNew = request.headers?.['if-none-match'] !== undefined;
		return hadToBeNew ? failure('EEXIST', 'it already exists (EEXIST).') : changedError(path);
	}

	if (status === 404) {
		const reason = code === 'NoSuchUpload' ? 'its upload was aborted' : 'it does not exist';
		return failure('ENOENT', `${reason} (ENOENT).`);
	}

	if (status === 403 && (code === 'AccessDenied' || code === '')) {
		return failure('EACCES', 'the bucket denies access to these credentials (EACCES).');
	}

	const said = [status, code, rejection.message].filter(Boolean).join(' ').replace(/\.$/, '');
	return failure('bucket-error', `${host} answered ${said}${isRetryable(rejection) ? ', at every try' : ''}.`);
}

export function unreachableError(error: unknown, request: Request, host: string, proxy?: string): FileError {
	const {path, opening} = subjectOf(request);
	const advice = isCertificateError(error)
		? 'Name its certificate authority in AWS_CA_BUNDLE.'
		: 'Check the network, AWS_ENDPOINT_URL, HTTPS_PROXY and NO_PROXY.';
	// An error for several addresses has no message of its own.
	const reason = messageOf(error) === '' ? codeOf(error) : messageOf(error).trim();
	const route = proxy === undefined ? host : `${host} through the proxy ${proxy}`;
	const message = `${opening}: the connection to ${route} failed (${reason}). ${advice}`;
	return new FileError('bucket-unreachable', message, {path});
}
