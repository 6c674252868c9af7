import {execFileSync, spawnSync} from 'node:child_process';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import process from 'node:process';

const pythonVersion = '3.13';
const torchVersion = '2.14.1';

// Only its source is read, so neither its many dependencies nor its range of Python versions matter.
const verl = 'verl==0.9.1';

export const cacheDirectory = path.join(process.env.XDG_CACHE_HOME || path.join(os.homedir(), '.cache'), 'ckptop');

/**
Installs the pinned frameworks, once, outside the checkout.

@returns The interpreter's path, and the variables to run it with.
*/
export function pythonEnvironment() {
	const requirements = path.join(import.meta.dirname, 'requirements.txt');
	const prefix = path.join(cacheDirectory, 'python');
	const python = path.join(prefix, 'bin', 'python');

	installOnce(prefix, [pythonVersion, torchVersion, verl, fs.readFileSync(requirements, 'utf8')], () => {
		createWithTorch(prefix, python);
		pipInstall(python, '--requirement', requirements);
		pipInstall(python, '--no-deps', '--ignore-requires-python', verl);
	});

	const env = {
		...process.env,
		PATH: path.dirname(python) + path.delimiter + process.env.PATH,
		GLOO_SOCKET_IFNAME: process.platform === 'darwin' ? 'lo0' : 'lo',
		PYTHONPATH: [import.meta.dirname, path.join(import.meta.dirname, '../../examples')].join(path.delimiter),
	};
	return {python, env};
}

/** Runs `install` into an empty `prefix`, unless it has already finished there with the same `pins`. */
export function installOnce(prefix, pins, install) {
	const stamp = path.join(prefix, 'pins.json');
	const wanted = JSON.stringify(pins);
	if (fs.existsSync(stamp) && fs.readFileSync(stamp, 'utf8') === wanted) {
		return;
	}

	console.error(`Installing into ${prefix}`);
	fs.rmSync(prefix, {recursive: true, force: true});
	fs.mkdirSync(path.dirname(prefix), {recursive: true});
	install();
	fs.writeFileSync(stamp, wanted);
}

export function pipInstall(python, ...arguments_) {
	run(python, '-m', 'pip', 'install', '--quiet', '--no-warn-conflicts', ...arguments_);
}

export function run(program, ...arguments_) {
	execFileSync(program, arguments_, {stdio: ['ignore', 2, 2]});
}

// The torch on PyPI brings gigabytes of CUDA libraries with it, so conda-forge's CPU build comes first.
function createWithTorch(prefix, python) {
	if (spawnSync('micromamba', ['--version']).status === 0) {
		const packages = [`python=${pythonVersion}`, `pytorch-cpu=${torchVersion}`, 'pip'];
		const channel = ['--override-channels', '--channel', 'conda-forge'];
		run('micromamba', 'create', '--yes', '--quiet', '--prefix', prefix, ...channel, ...packages);
	} else {
		run('python3', '-m', 'venv', prefix);
		pipInstall(python, `torch==${torchVersion}`);
	}
}
