import os from 'node:os';

const config = {
	files: ['test/**/*.test.js', '!test/slurm/**', '!test/s3/**'],
	// Each file starts processes of its own, so one file for each core would swamp a machine that has a hundred.
	concurrency: Math.min(4, os.availableParallelism()),
	workerThreads: false,
	timeout: '5m',
};

export default config;
