// Installs conda-forge's llama.cpp in a prefix of its own. Run as a script, it prints the directory of the programs.
import path from 'node:path';
import process from 'node:process';
import {cacheDirectory, installOnce, run} from './environment.js';

const release = 'llama.cpp=9222=cpu*';

export function llamaPrograms() {
	const prefix = path.join(cacheDirectory, 'llama.cpp');
	installOnce(prefix, [release], () => {
		const channel = ['--override-channels', '--channel', 'conda-forge'];
		run('micromamba', 'create', '--yes', '--quiet', '--prefix', prefix, ...channel, release);
	});
	return path.join(prefix, 'bin');
}

if (process.argv[1] === import.meta.filename) {
	console.log(llamaPrograms());
}
