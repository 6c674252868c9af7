const config = {
	files: ['test/**/*.test.js'],
	workerThreads: false,
	timeout: '5m',
};

export default config;
