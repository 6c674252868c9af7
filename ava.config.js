const config = {
	files: ['test/**/*.test.js', '!test/slurm/**'],
	workerThreads: false,
	timeout: '5m',
};

export default config;
