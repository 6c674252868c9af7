// The app's modules are loaded through this file, since two things must be in place before they are.
import {Module, createRequire} from 'node:module';
import process from 'node:process';

// The build of React that is shipped. Its development build is several times slower.
process.env.NODE_ENV = 'production';

// The ink-table package requires Ink, whose top-level await forbids that. So it is given the imported one.
const require = createRequire(import.meta.url);
const inkPath = require.resolve('ink');
require.cache[inkPath] = Object.assign(new Module(inkPath), {exports: await import('ink'), loaded: true});

export const {createElement} = await import('react');
export const {render} = await import('ink-testing-library');
export const {App, HomeScreen} = await import('#source/ui/app.js');
