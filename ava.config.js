import os from 'node:os';

const config = {
	files: ['test/**/*.test.js', '!test/slurm/**', '!test/s3/**'],
	// Commands run in the test's process, and share its variables and its state directory.
	serial: true,
	// Some files mostly wait, so two cores can take more than two. A machine that has a hundred would be swamped.
	concurrency: Math.min(6, 2 * os.availableParallelism()),
	workerThreads: false,
	timeout: '5m',
};

export default config;
