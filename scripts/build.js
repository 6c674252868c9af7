// Builds dist/: the kernels and the bundle. With --modules also build/, one module per source file, for the tests.
// With --types also the library's declarations, which take several times as long as all the rest.
import {execFileSync} from 'node:child_process';
import fs from 'node:fs';
import {createRequire, isBuiltin} from 'node:module';
import path from 'node:path';
import process from 'node:process';
import {build} from 'esbuild';
import {rollup} from 'rollup';
import {bundle, forNode} from './bundle.js';

process.chdir(path.join(import.meta.dirname, '..'));

await buildKernels();
await bundle();

if (process.argv.includes('--modules')) {
	fs.rmSync('build', {recursive: true, force: true});
	const entryPoints = ['source/**/*.ts', 'source/**/*.tsx'];
	// Only coverage needs them, and every test file would spend time on loading them.
	const sourcemap = process.argv.includes('--source-maps');
	await build({...forNode, entryPoints, outdir: 'build/source', outbase: 'source', sourcemap});
}

if (process.argv.includes('--types')) {
	await buildDeclarations();
}

/** One file that imports no package, since an installed ckptop has none. */
async function buildDeclarations() {
	const {dts} = await import('rollup-plugin-dts');
	const compiler = createRequire(import.meta.url).resolve('typescript/bin/tsc');
	fs.rmSync('.cache/declarations', {recursive: true, force: true});
	execFileSync(process.execPath, [compiler, '--project', 'scripts/tsconfig.declarations.json'], {stdio: 'inherit'});
	const declarations = await rollup({
		input: '.cache/declarations/source/index.d.ts',
		external: isBuiltin,
		treeshake: {moduleSideEffects: false},
		plugins: [dts({respectExternal: true})],
	});
	await declarations.write({file: 'dist/index.d.ts', inlineDynamicImports: true});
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
