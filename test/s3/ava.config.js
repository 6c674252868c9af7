// The tests that use a bucket, run by `npm run test:s3` against MinIO, and those that need a real server.
const config = {
	files: [
		'test/s3/*.test.js',
		'test/storage/contract.test.js',
		'test/storage/s3/*.test.js',
		'test/**/bucket*.test.js',
	],
	serial: true,
	workerThreads: false,
	timeout: '10m',
	environmentVariables: {CKPTOP_EXHAUSTIVE: '1'},
};

export default config;
