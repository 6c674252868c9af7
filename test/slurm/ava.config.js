import base from '../../ava.config.js';

// One file at a time, since they share the cluster's queue.
const config = {...base, files: ['test/slurm/*.test.js'], concurrency: 1};

export default config;
