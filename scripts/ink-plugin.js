// An esbuild plugin that mends the habits of Ink 6 which do not suit an app that runs for weeks.
import fs from 'node:fs/promises';
import path from 'node:path';

const boundedCache = JSON.stringify(path.join(import.meta.dirname, 'ink-cache.js'));

// For each file, the text to find and its replacement.
const patches = {
	// These two keep every text that was ever drawn.
	'measure-text.js': [['const cache = new Map();', 'const cache = new BoundedCache();']],
	'wrap-text.js': [
		['const cache = {};', 'const cache = new BoundedCache();'],
		['const cachedText = cache[cacheKey];', 'const cachedText = cache.get(cacheKey);'],
		['cache[cacheKey] = wrappedText;', 'cache.set(cacheKey, wrappedText);'],
		// Or a wrapped line may start with the space at which it was broken.
		['trim: false,', 'trim: true,'],
	],
	// With CI set in the environment, Ink draws nothing until it exits, even on a terminal.
	'ink.js': [['import isInCi from \'is-in-ci\';', 'const isInCi = false;']],
};

export const inkPlugin = {
	name: 'ink',
	setup(build) {
		build.onLoad({filter: /node_modules\/ink\/build\/[\w-]+\.js$/}, async ({path: file}) => {
			const replacements = patches[path.basename(file)];
			if (!replacements) {
				return;
			}

			let contents = await fs.readFile(file, 'utf8');
			for (const [original, replacement] of replacements) {
				if (!contents.includes(original)) {
					throw new Error(`${file} no longer has "${original}". Update scripts/ink-plugin.js.`);
				}

				contents = contents.replace(original, replacement);
			}

			return {contents: `import {BoundedCache} from ${boundedCache};\n${contents}`};
		});
	},
};
