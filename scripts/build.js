// Builds dist/: the kernels and the bundle. With --modules also build/, one module per source file, for the tests.
import fs from 'node:fs';
import path from 'node:path';
import process from 'node:process';
import {build} from 'esbuild';

process.chdir(path.join(import.meta.dirname, '..'));

const common = {
	platform: 'node', format: 'esm', target: 'node20.19', jsx: 'automatic', logLevel: 'warning',
};

fs.rmSync('dist', {recursive: true, force: true});
fs.mkdirSync('dist');
await buildKernels();

await build({
	...common,
	entryPoints: {cli: 'cli.tsx', worker: 'source/worker.ts'},
	outdir: 'dist',
	bundle: true,
	splitting: true,
	minifyWhitespace: true,
	minifySyntax: true,
	external: ['react-devtools-core'],
	// React's development build leaks memory on every render.
	define: {'process.env.NODE_ENV': '"production"'},
	// The CommonJS packages in the bundle require Node's own modules.
	banner: {js: 'import {createRequire as createBundleRequire} from "node:module"; const require = createBundleRequire(import.meta.url);'},
});
fs.chmodSync('dist/cli.js', 0o755);

if (process.argv.includes('--modules')) {
	fs.rmSync('build', {recursive: true, force: true});
	await build({
		...common, entryPoints: ['source/**/*.ts', 'source/**/*.tsx'], outdir: 'build/source', outbase: 'source', logOverride: {'empty-glob': 'silent'},
	});
}

async function buildKernels() {
	const cached = '.cache/kernels.wasm';
	const built = fs.statSync(cached, {throwIfNoEntry: false})?.mtimeMs ?? 0;
	if (fs.readdirSync('kernels').some(name => fs.statSync(path.join('kernels', name)).mtimeMs > built)) {
		const {main} = await import('assemblyscript/asc');
		const options = ['-O3', '--enable', 'simd', '--runtime', 'stub', '--noAssert', '--importMemory'];
		const {error} = await main(['kernels/index.ts', ...options, '--outFile', cached], {stderr: process.stderr});
		if (error) {
			throw error;
		}
	}

	fs.copyFileSync(cached, 'dist/kernels.wasm');
}
