// The part of S3 that ckptop uses, in memory, so that `npm test` needs only Node. `npm run test:s3` runs the same tests
// against MinIO, which keeps this honest. It checks the access key, but not signatures.
import {Buffer} from 'node:buffer';
import {createHash, randomUUID} from 'node:crypto';
import http from 'node:http';
import {buffer} from 'node:stream/consumers';

const pageSize = 1000;
const smallestPart = 5 * (2 ** 20);

const md5 = (data, encoding = 'hex') => createHash('md5').update(data).digest(encoding);
const element = (name, ...content) => `<${name}>${content.join('')}</${name}>`;
const fields = values => Object.entries(values).map(([name, value]) => element(name, value)).join('');
const quoted = etag => etag.replaceAll('"', '&#34;');

export const errorBody = code => element('Error', fields({Code: code, Message: `${code} happened.`}));
const refusal = (status, code) => ({status, body: errorBody(code)});

class Bucket {
	objects = new Map();
	uploads = new Map();

	answer(request) {
		const {method, key, query} = request;
		if (query.has('uploadId')) {
			const upload = this.uploads.get(query.get('uploadId'));
			const operation = {GET: this.listParts, PUT: this.putPart, POST: this.complete, DELETE: this.abort}[method];
			return upload?.key === key ? operation.call(this, request, upload) : refusal(404, 'NoSuchUpload');
		}

		const read = key === '' ? this.list : this.get;
		const operations = {GET: read, HEAD: read, PUT: this.put, POST: this.startUpload, DELETE: this.delete};
		return operations[method].call(this, request);
	}

	list({query}) {
		const {prefix = '', delimiter = '', 'continuation-token': token = ''} = Object.fromEntries(query);
		const nameOf = key => {
			const end = delimiter === '' ? -1 : key.indexOf(delimiter, prefix.length);
			return end === -1 ? key : key.slice(0, end + 1);
		};

		const keys = [...this.objects.keys()].filter(key => key.startsWith(prefix));
		const after = decodeURIComponent(token);
		const names = [...new Set(keys.map(key => nameOf(key)))].filter(name => name > after).toSorted();
		const page = names.slice(0, pageSize);
		const entries = page.map(name => {
			const encoded = encodeURIComponent(name).replaceAll('%20', '+');
			if (delimiter !== '' && name.endsWith(delimiter) && name !== prefix) {
				return element('CommonPrefixes', element('Prefix', encoded));
			}

			const {data, etag, modified} = this.objects.get(name);
			const facts = {Key: encoded, Size: data.length, ETag: quoted(etag), LastModified: modified.toISOString()};
			return element('Contents', fields(facts));
		});
		const paging = {
			IsTruncated: names.length > pageSize,
			NextContinuationToken: encodeURIComponent(page.at(-1)),
			EncodingType: 'url',
		};
		return {body: element('ListBucketResult', fields(paging), ...entries)};
	}

	get({key, headers}) {
		const object = this.objects.get(key);
		if (!object || (headers['if-match'] ?? object.etag) !== object.etag) {
			return object ? refusal(412, 'PreconditionFailed') : refusal(404, 'NoSuchKey');
		}

		return {
			status: headers.range ? 206 : 200,
			headers: {...object.metadata, etag: object.etag, 'last-modified': object.modified.toUTCString()},
			body: rangeOf(object.data, headers.range),
		};
	}

	put({key, headers, body}, {etag = `"${md5(body)}"`, metadata} = {}) {
		const earlier = this.objects.get(key);
		if ((earlier && headers['if-none-match']) || (headers['if-match'] && headers['if-match'] !== earlier?.etag)) {
			return refusal(412, 'PreconditionFailed');
		}

		this.objects.set(key, {data: body, etag, metadata, modified: new Date()});
		return {headers: {etag}};
	}

	delete({key}) {
		this.objects.delete(key);
		return {status: 204};
	}

	startUpload({key, headers}) {
		const id = randomUUID();
		const metadata = Object.fromEntries(Object.entries(headers).filter(([name]) => name.startsWith('x-amz-meta-')));
		this.uploads.set(id, {id, key, metadata, parts: new Map()});
		return {body: element('InitiateMultipartUploadResult', element('UploadId', id))};
	}

	putPart({query, headers, body}, {parts}) {
		// R2 documents no conditions on the source of a part.
		if (Object.keys(headers).some(name => name.startsWith('x-amz-copy-source-if-'))) {
			return refusal(501, 'NotImplemented');
		}

		const source = headers['x-amz-copy-source'];
		const copied = source && this.get({
			key: decodeURIComponent(source).split('/').slice(2).join('/'),
			headers: {range: headers['x-amz-copy-source-range']},
		});
		if (copied?.status >= 400) {
			return copied;
		}

		const data = copied?.body ?? body;
		const etag = `"${md5(data)}"`;
		parts.set(query.get('partNumber'), {data, etag});
		return copied ? {body: element('CopyPartResult', element('ETag', quoted(etag)))} : {headers: {etag}};
	}

	listParts(_, {parts}) {
		const entries = [...parts].map(([number, {data, etag}]) =>
			element('Part', fields({PartNumber: number, ETag: quoted(etag), Size: data.length})));
		return {body: element('ListPartsResult', element('IsTruncated', false), ...entries)};
	}

	complete({key, headers, body}, {id, parts, metadata}) {
		const named = [...body.toString().matchAll(/<PartNumber>(\d+)<\/PartNumber><ETag>(.*?)<\/ETag>/g)];
		if (named.length === 0 || named.some(([, number, etag]) => parts.get(number)?.etag !== etag)) {
			return refusal(400, 'InvalidPart');
		}

		const data = named.map(([, number]) => parts.get(number).data);
		if (data.slice(0, -1).some(part => part.length < smallestPart)) {
			return refusal(400, 'EntityTooSmall');
		}

		const etag = `"${md5(body)}-${data.length}"`;
		const stored = this.put({key, headers, body: Buffer.concat(data)}, {etag, metadata});
		if (stored.status) {
			return stored;
		}

		this.uploads.delete(id);
		return {body: element('CompleteMultipartUploadResult', element('ETag', quoted(etag)))};
	}

	abort(_, {id}) {
		this.uploads.delete(id);
		return {status: 204};
	}
}

function rangeOf(data, range) {
	const [, first, last] = /(\d+)-(\d+)/.exec(range) ?? [];
	return range ? data.subarray(Number(first), Number(last) + 1) : data;
}

/** A server with one bucket, which is not listening yet. */
export function createMemoryS3({bucketName, accessKey}) {
	const bucket = new Bucket();
	const answer = ({method, url, headers}, body) => {
		const [, name, key = '', search] = /^\/([^/?]*)(?:\/([^?]*))?\??(.*)$/.exec(url);
		if (!headers.authorization?.includes(`Credential=${accessKey}/`)) {
			return refusal(403, headers.authorization ? 'InvalidAccessKeyId' : 'AccessDenied');
		}

		if (headers['content-md5'] && headers['content-md5'] !== md5(body, 'base64')) {
			return refusal(400, 'BadDigest');
		}

		const request = {method, key: decodeURIComponent(key), query: new URLSearchParams(search), headers, body};
		return name === bucketName ? bucket.answer(request) : refusal(404, 'NoSuchBucket');
	};

	return http.createServer((request, response) => {
		buffer(request).then(content => {
			const {status = 200, headers, body = ''} = answer(request, content);
			response.writeHead(status, {...headers, 'content-length': Buffer.byteLength(body)}).end(body);
		}, () => response.destroy());
	});
}
