// Bundles the program into dist/. The watcher starts a process for every job, so it is shaped for a quick start.
import fs from 'node:fs';
import {isBuiltin} from 'node:module';
import path from 'node:path';
import {build} from 'esbuild';
import {rollup} from 'rollup';
import {builtinsPlugin} from './builtins-plugin.js';
import {inkPlugin} from './ink-plugin.js';
import {tablePlugin} from './table-plugin.js';

export const forNode = {platform: 'node', format: 'esm', target: 'node20.19', jsx: 'automatic', logLevel: 'warning'};

const bundled = {
	...forNode,
	bundle: true,
	minifyWhitespace: true,
	minifySyntax: true,
	external: ['react-devtools-core'],
	// The same code as ES modules, from which the parts that are not used can be left out.
	alias: {yaml: './node_modules/yaml/browser/index.js'},
	// React's development build leaks memory on every render.
	define: {'process.env.NODE_ENV': '"production"'},
};

const defineRequire = 'import {createRequire as createBundleRequire} from "node:module";'
	+ 'const require = createBundleRequire(import.meta.url);';

/** Each of these becomes one file, with its modules and all that they import, unless an earlier one has that. */
const layers = {
	// It must load even on a Node that is too old, to say so.
	start: ['package.json', 'builtin:node:process', 'builtin:node:zlib'],
	saves: ['source/cli/main.ts', 'source/api/inspect.ts', 'source/models/examine/inspect.ts'],
	runs: ['source/runs/read-run.ts', 'source/runs/neighbours.ts'],
	engine: ['source/models/examine/verify.ts'],
};

export async function bundle() {
	fs.rmSync('dist', {recursive: true, force: true});
	const forThreads = {...bundled, outdir: 'dist', banner: {js: defineRequire}, plugins: [builtinsPlugin]};
	await Promise.all([
		bundleMainThread(),
		// These need all of their code, and start faster from one file.
		build({...forThreads, entryPoints: {worker: 'source/worker.ts', 'log-thread': 'source/runs/logs/thread.ts'}}),
		// Each source of credentials is loaded only if it is used.
		build({...forThreads, entryPoints: {'s3-thread': 'source/storage/s3/thread.ts'}, splitting: true}),
	]);
	fs.chmodSync('dist/cli.js', 0o755);
}

/** A command loads only the chunks that it needs. But esbuild makes some 70 of those, so rollup then joins them. */
async function bundleMainThread() {
	const outdir = '.cache/chunks';
	fs.rmSync(outdir, {recursive: true, force: true});
	const {metafile} = await build({
		...bundled,
		entryPoints: {cli: 'cli.tsx', index: 'source/index.ts'},
		outdir,
		splitting: true,
		metafile: true,
		plugins: [inkPlugin, tablePlugin, builtinsPlugin],
	});
	const layerOf = layersOfChunks(metafile.outputs);
	const joined = await rollup({
		input: {cli: `${outdir}/cli.js`, index: `${outdir}/index.js`},
		external: name => isBuiltin(name) || bundled.external.includes(name),
		treeshake: false,
	});
	await joined.write({
		dir: 'dist',
		chunkFileNames: '[name].js',
		compact: true,
		hoistTransitiveImports: false,
		intro: defineRequire,
		manualChunks: file => layerOf.get(path.relative('.', file)),
	});
}

function layersOfChunks(chunks) {
	const layerOf = new Map();
	const add = (chunk, layer) => {
		if (chunk in chunks && !layerOf.has(chunk)) {
			layerOf.set(chunk, layer);
			for (const imported of chunks[chunk].imports.filter(({kind}) => kind === 'import-statement')) {
				add(imported.path, layer);
			}
		}
	};

	for (const [layer, modules] of Object.entries(layers)) {
		for (const module of modules) {
			add(Object.keys(chunks).find(chunk => module in chunks[chunk].inputs), layer);
		}
	}

	return layerOf;
}
