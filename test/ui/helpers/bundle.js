// Bundles the app as the build does, so that the tests run the patched Ink and the production React that users get.
import fs from 'node:fs';
import path from 'node:path';
import {pathToFileURL} from 'node:url';
import {build} from 'esbuild';
import {inkPlugin} from '../../../scripts/ink-plugin.js';

const root = path.join(import.meta.dirname, '../../..');
const outdir = fs.mkdtempSync(path.join(root, 'build/app-'));

const entry = `
	export {createElement} from 'react';
	export {render} from 'ink-testing-library';
	export {App, HomeScreen} from './source/ui/app.tsx';
	export * from './test/ui/helpers/results.ts';
`;

// What lies below ui/ is imported from the built modules, which the tests import too.
const onlyUi = {
	name: 'only-ui',
	setup({onResolve}) {
		onResolve({filter: /^\.\.\//}, ({path: specifier, resolveDir}) => {
			const file = path.relative(root, path.join(resolveDir, specifier));
			return /^source\/(?!ui\/)/.test(file) ? {path: `#${file}`, external: true} : undefined;
		});
	},
};

await build({
	stdin: {contents: entry, resolveDir: root},
	outdir,
	platform: 'node',
	format: 'esm',
	jsx: 'automatic',
	bundle: true,
	splitting: true,
	sourcemap: true,
	external: ['react-devtools-core'],
	define: {'process.env.NODE_ENV': '"production"'},
	banner: {js: 'import {createRequire} from "node:module"; const require = createRequire(import.meta.url);'},
	plugins: [inkPlugin, onlyUi],
});

export const {
	App, HomeScreen, createElement, render, fakeDifference, fakeHistory, fakeInspection, fakePlan, fakePruning,
	fakeResuming,
} = await import(pathToFileURL(path.join(outdir, 'stdin.js')));
