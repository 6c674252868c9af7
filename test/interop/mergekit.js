// Installs mergekit, whose many dependencies stay out of the tests' environment. Run, it prints where that is.
import fs from 'node:fs';
import path from 'node:path';
import process from 'node:process';
import {cacheDirectory, installOnce, pipInstall, pythonEnvironment} from './environment.js';

/** @returns The directory to put on `PYTHONPATH`. */
export function mergekitPackages() {
	const {python} = pythonEnvironment();
	const pin = 'mergekit==0.1.5';
	const prefix = path.join(cacheDirectory, 'mergekit');
	installOnce(prefix, [pin, fs.readFileSync(path.join(python, '../../pins.json'), 'utf8')], () => {
		pipInstall(python, '--no-warn-script-location', '--prefix', prefix, pin);
	});
	const [version] = fs.readdirSync(path.join(prefix, 'lib'));
	return path.join(prefix, 'lib', version, 'site-packages');
}

if (process.argv[1] === import.meta.filename) {
	console.log(mergekitPackages());
}
