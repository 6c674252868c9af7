// An esbuild plugin that fits Ink 6 to an app which fills the terminal and runs for weeks. The build and the app's
// tests both use it. The three quick paths took a key that scrolls 2,000 rows at 160×50 from 57 ms of CPU to 24.
import fs from 'node:fs/promises';
import path from 'node:path';

const runtime = path.join(import.meta.dirname, 'ink-runtime.js');

// For each of Ink's files, what to find and its replacement.
const patches = {
	// These two caches keep every text that was ever drawn.
	'measure-text.js': [['const cache = new Map()', 'const cache = new runtime.BoundedCache()']],
	'wrap-text.js': [
		['const cache = {}', 'const cache = new runtime.BoundedCache()'],
		['= cache[cacheKey]', '= cache.get(cacheKey)'],
		['cache[cacheKey] = wrappedText', 'cache.set(cacheKey, wrappedText)'],
		// Without trimming, a wrapped line may start with the space at which it was broken.
		['trim: false', 'trim: true'],
	],
	// Most of a frame's time would go into splitting lines into graphemes, and comparing the styles of blank cells.
	'output.js': [
		['styledCharsFromTokens(tokenize(line))', 'runtime.styledCharsOf(line)'],
		['return styledCharsToString', 'return runtime.styledCharsToString'],
	],
	// With CI set in the environment, Ink draws nothing until it exits, even on a terminal.
	'ink.js': [['import isInCi from \'is-in-ci\'', 'const isInCi = false']],
};

const measuresForTheApp = /\/(?:node_modules\/(?:ink|widest-line|wrap-ansi)|source\/ui)\//;

const outdated = what => ({errors: [{text: `Ink no longer has ${what}. Update scripts/ink-plugin.js.`}]});

export const inkPlugin = {
	name: 'ink',
	setup(build) {
		const unpatched = new Set(Object.keys(patches));

		build.onResolve({filter: /^string-width$/}, ({importer}) =>
			measuresForTheApp.test(importer) ? {path: runtime} : undefined);

		build.onLoad({filter: /node_modules\/ink\/build\/[\w-]+\.js$/}, async ({path: file}) => {
			const name = path.basename(file);
			if (!unpatched.delete(name)) {
				return;
			}

			let contents = await fs.readFile(file, 'utf8');
			for (const [original, replacement] of patches[name]) {
				if (contents.split(original).length !== 2) {
					return outdated(`exactly one "${original}" in ${name}`);
				}

				contents = contents.replace(original, replacement);
			}

			return {contents: `import * as runtime from ${JSON.stringify(runtime)};\n${contents}`};
		});

		build.onEnd(() => unpatched.size > 0 ? outdated([...unpatched].join(', ')) : undefined);
	},
};
