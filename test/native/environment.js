// Installs each release of megatron-core and torchtitan in a directory of its own, since they share module names.
import path from 'node:path';
import {cacheDirectory, installOnce, pipInstall, pythonEnvironment} from '../interop/environment.js';

const titanHelpers = ['spmd_types==0.3.1', 'attn-gym==0.0.17', 'torch_remat==0.2.2', 'torch_checkpointing==0.1.1'];

const releases = {
	'megatron-0.12': ['megatron-core==0.12.3'],
	'megatron-0.15': ['megatron-core==0.15.3'],
	'megatron-0.21': ['megatron-core==0.21.0'],
	'torchtitan-0.2': ['torchtitan==0.2.2'],
	'torchtitan-0.3': ['torchtitan==0.3.0', ...titanHelpers],
	'torchtitan-0.4': ['torchtitan==0.4.0', ...titanHelpers],
	// Both trainers import it, and neither calls it on CPU.
	triton: ['triton==3.9.0'],
};

/** @returns The interpreter's path, and the variables to run it with. `NATIVE_TRAINERS` holds the releases. */
export function nativeEnvironment() {
	const {python, env} = pythonEnvironment();
	const home = path.join(cacheDirectory, 'trainers');
	for (const [release, packages] of Object.entries(releases)) {
		const target = path.join(home, release);
		installOnce(target, packages, () => {
			// Their dependencies are for GPUs and data loading, which these tests do without.
			const options = ['--no-deps', '--ignore-requires-python', '--no-compile'];
			pipInstall(python, ...options, '--target', target, ...packages);
		});
	}

	const PYTHONPATH = [import.meta.dirname, env.PYTHONPATH].join(path.delimiter);
	const oneThread = {OMP_NUM_THREADS: '1', TORCHDYNAMO_DISABLE: '1'};
	return {python, env: {...env, ...oneThread, PYTHONPATH, NATIVE_TRAINERS: home}};
}
