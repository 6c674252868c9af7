import base from '../../ava.config.js';

const config = {...base, files: ['test/slurm/*.test.js']};

export default config;
