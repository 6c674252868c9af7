// Builds dist/: the kernels and the bundle. With --modules also build/, one module per source file, for the tests.
// With --types also the library's declarations, which take several times as long as all the rest.
import {execFileSync} from 'node:child_process';
import fs from 'node:fs';
import {createRequire, isBuiltin} from 'node:module';
import path from 'node:path';
import process from 'node:process';
import {build} from 'esbuild';
import {inkPlugin} from './ink-plugin.js';
import {tablePlugin} from './table-plugin.js';

process.chdir(path.join(import.meta.dirname, '..'));

const common = {platform: 'node', format: 'esm', target: 'node20.19', jsx: 'automatic', logLevel: 'warning'};

// The CommonJS packages in the bundle require Node's own modules.
const defineRequire = 'import {createRequire as createBundleRequire} from "node:module";'
	+ 'const require = createBundleRequire(import.meta.url);';

fs.rmSync('dist', {recursive: true, force: true});
await buildKernels();

const bundled = {
	...common,
	outdir: 'dist',
	bundle: true,
	minifyWhitespace: true,
	minifySyntax: true,
	external: ['react-devtools-core'],
	// React's development build leaks memory on every render.
	define: {'process.env.NODE_ENV': '"production"'},
	banner: {js: defineRequire},
};

await Promise.all([
	// In chunks, so that a command loads only what it needs.
	build({
		...bundled,
		entryPoints: {
			cli: 'cli.tsx',
			index: 'source/index.ts',
			's3-thread': 'source/storage/s3/thread.ts',
			'log-thread': 'source/runs/logs/thread.ts',
		},
		splitting: true,
		plugins: [inkPlugin, tablePlugin],
	}),
	// A worker needs all of its code, and starts faster from one file.
	build({...bundled, entryPoints: {worker: 'source/worker.ts'}}),
]);
fs.chmodSync('dist/cli.js', 0o755);

if (process.argv.includes('--modules')) {
	fs.rmSync('build', {recursive: true, force: true});
	const entryPoints = ['source/**/*.ts', 'source/**/*.tsx'];
	// Only coverage needs them, and every test file would spend time on loading them.
	const sourcemap = process.argv.includes('--source-maps');
	await build({...common, entryPoints, outdir: 'build/source', outbase: 'source', sourcemap});
}

if (process.argv.includes('--types')) {
	await buildDeclarations();
}

/** One file that imports no package, since an installed ckptop has none. */
async function buildDeclarations() {
	const [{rollup}, {dts}] = await Promise.all([import('rollup'), import('rollup-plugin-dts')]);
	const compiler = createRequire(import.meta.url).resolve('typescript/bin/tsc');
	fs.rmSync('.cache/declarations', {recursive: true, force: true});
	execFileSync(process.execPath, [compiler, '--project', 'scripts/tsconfig.declarations.json'], {stdio: 'inherit'});
	const bundle = await rollup({
		input: '.cache/declarations/source/index.d.ts',
		external: isBuiltin,
		treeshake: {moduleSideEffects: false},
		plugins: [dts({respectExternal: true})],
	});
	await bundle.write({file: 'dist/index.d.ts', inlineDynamicImports: true});
}

/** Compiles kernels/ if it has changed, and wraps the result in a module, so that it is bundled like any other code. */
async function buildKernels() {
	const binary = '.cache/kernels.wasm';
	const builtAt = fs.statSync(binary, {throwIfNoEntry: false})?.mtimeMs ?? 0;
	const sources = fs.readdirSync('kernels', {recursive: true});
	if (sources.some(name => fs.statSync(path.join('kernels', name)).mtimeMs > builtAt)) {
		const {main} = await import('assemblyscript/asc');
		const options = ['-O3', '--enable', 'simd', '--runtime', 'stub', '--noAssert', '--importMemory'];
		const {error} = await main(['kernels/index.ts', ...options, '--outFile', binary], {stderr: process.stderr});
		if (error) {
			throw error;
		}
	}

	const bytes = fs.readFileSync(binary, 'base64');
	fs.writeFileSync('.cache/kernels.js', `export const kernelBytes = Buffer.from('${bytes}', 'base64');\n`);
}
