import base from '../ava.config.js';

// For the inner loop: without the tests that inject faults, wait on other processes or draw the app.
const slow = ['faults/**', 'terminal/**', 'ui/**', 'watch/**', '**/*{bucket,watch,nothing-lost}*', 'storage/s3/**'];

const config = {...base, files: [...base.files, ...slow.map(pattern => `!test/${pattern}`)]};

export default config;
