const config = {
	files: ['test/**/*.test.js', '!test/slurm/**', '!test/s3/**'],
	workerThreads: false,
	timeout: '5m',
};

export default config;
