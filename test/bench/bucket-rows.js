// Rows for buckets. They exist only beside MinIO, and need s5cmd: test/s3/with-s3 npm run bench -- 'bucket*'
import {execFileSync} from 'node:child_process';
import path from 'node:path';
import process from 'node:process';
import {ckptopJson} from '../helpers/cli.js';
import {isMinio, startBucket} from '../storage/helpers/bucket.js';
import {atMost, mebibyte, memoryWithin, timeWithin} from './targets.js';
import {ckptop, filesOf, input, output} from './workshop.js';

const serverEndpoint = process.env.AWS_ENDPOINT_URL;
const bucket = isMinio ? await startBucket({latencyMilliseconds: 30, bytesPerSecond: 80 * mebibyte}) : undefined;
const env = {AWS_ENDPOINT_URL: bucket?.endpoint, S3_ENDPOINT_URL: bucket?.endpoint};
const lean = memoryWithin(192);

/** Straight to the server, so that preparing a row does not wait on the proxy. */
function uploaded(directory) {
	const url = `s3://test/${path.basename(directory)}`;
	execFileSync('s5cmd', ['--endpoint-url', serverEndpoint, 'sync', '--size-only', `${directory}/`, `${url}/`]);
	return url;
}

const destination = 's3://test/output';

/** A contender that first removes what the one before wrote, which takes the same few milliseconds for each. */
function intoBucket({command, ...contender}) {
	const script = `s5cmd --endpoint-url ${serverEndpoint} rm '${destination}/*' > /dev/null 2>&1; exec "$@"`;
	return {...contender, command: ['sh', '-c', script, 'sh', ...command], env};
}

const rows = {
	'bucket-download'(size) {
		const url = uploaded(input('dcp-rows', size));
		return {
			title: 'Export from DCP in a bucket to a disk, at 30 ms and 80 MiB/s a connection',
			contenders: {
				ckptop: ckptop(['export', url, output], {env, expect: input('hf', size, 0)}),
				s5cmd: {command: ['s5cmd', 'cp', `${url}/*`, `${output}/`], writes: true, env},
			},
			targets: [timeWithin(1.5, 'ckptop', 's5cmd'), lean],
		};
	},

	'bucket-upload'(size) {
		const [source, exported] = [input('dcp-rows', size), input('hf', size, 0)];
		return {
			title: 'Export from DCP on a disk to a bucket, at 30 ms and 80 MiB/s a connection',
			contenders: {
				ckptop: intoBucket(ckptop(['export', source, destination], {reads: [source]})),
				s5cmd: intoBucket({command: ['s5cmd', 'cp', `${exported}/`, `${destination}/`], reads: [exported]}),
			},
			targets: [timeWithin(1.3, 'ckptop', 's5cmd'), lean],
		};
	},

	'bucket-to-bucket': size => ({
		title: 'Export from DCP in a bucket to the bucket',
		contenders: {ckptop: intoBucket(ckptop(['export', uploaded(input('dcp-rows', size)), destination]))},
		targets: [lean],
	}),

	'bucket-requests': () => ({
		title: 'Verify a DCP save of hundreds of small chunks',
		async measure() {
			const source = path.join(input('experts', 2), 'dcp');
			const url = uploaded(source);
			const {log} = await bucket.during([], async () => ckptopJson(['verify', url], {env}));
			return {requests: log.length, files: filesOf(source).length};
		},
		targets: [atMost('requests for each file', 10, ({requests, files}) => requests / files, '')],
	}),
};

export const bucketRows = isMinio ? rows : {};
