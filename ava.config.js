import {lateOptimisingFlags} from '#source/cli/v8-flags.js';

const config = {
	files: ['test/**/*.test.js', '!test/slurm/**', '!test/s3/**'],
	// Commands run in the test's process, and share its state directory and its injected faults.
	serial: true,
	workerThreads: false,
	// As in the command line. Without them, a quarter of the tests' time goes into compiling.
	nodeArguments: lateOptimisingFlags,
	timeout: '5m',
	// No test leaves this host, not even to ask for credentials. Node would spend a tenth of a second on these
	// certificates at every start.
	environmentVariables: {AWS_EC2_METADATA_DISABLED: 'true', NODE_EXTRA_CA_CERTS: ''},
};

export default config;
