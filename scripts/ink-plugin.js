// An esbuild plugin that fits Ink 6 to an app which fills the terminal and runs for weeks.
import fs from 'node:fs/promises';
import path from 'node:path';

const runtime = path.join(import.meta.dirname, 'ink-runtime.js');
const importRuntime = `import * as runtime from ${JSON.stringify(runtime)};\n`;

// For each of Ink's files, what to find and its replacement.
const patches = {
	// These two keep every text that was ever drawn.
	'measure-text.js': [[/const cache = new Map\(\)/, 'const cache = new runtime.BoundedCache()']],
	'wrap-text.js': [
		[/const cache = {}/, 'const cache = new runtime.BoundedCache()'],
		[/= cache\[cacheKey]/, '= cache.get(cacheKey)'],
		[/cache\[cacheKey] = wrappedText/, 'cache.set(cacheKey, wrappedText)'],
		// Or a wrapped line may start with the space at which it was broken.
		[/trim: false/, 'trim: true'],
	],
	// Most of a frame's time would go into splitting lines into graphemes, and comparing the styles of blank cells.
	'output.js': [
		[/styledCharsFromTokens\(tokenize\(line\)\)/, 'runtime.styledCharsOf(line)'],
		[/return styledCharsToString/, 'return runtime.styledCharsToString'],
		[/row\.push\({[^}]*}\)/, 'row.push(runtime.blankCell)'],
	],
	// With CI set in the environment, Ink draws nothing until it exits, even on a terminal.
	'ink.js': [[/import isInCi from 'is-in-ci'/, 'const isInCi = false']],
};

const measuresForTheApp = /\/(?:node_modules\/(?:ink|widest-line|wrap-ansi)|source\/ui)\//;

export const inkPlugin = {
	name: 'ink',
	setup(build) {
		build.onResolve({filter: /^string-width$/}, ({importer}) =>
			measuresForTheApp.test(importer) ? {path: runtime} : undefined);

		build.onLoad({filter: /node_modules\/ink\/build\/[\w-]+\.js$/}, async ({path: file}) => {
			const replacements = patches[path.basename(file)];
			if (!replacements) {
				return;
			}

			let contents = await fs.readFile(file, 'utf8');
			for (const [original, replacement] of replacements) {
				if (!original.test(contents)) {
					throw new Error(`${file} no longer has ${original}. Update scripts/ink-plugin.js.`);
				}

				contents = contents.replace(original, replacement);
			}

			return {contents: importRuntime + contents};
		});
	},
};
