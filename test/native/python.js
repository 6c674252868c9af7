// Runs the frameworks' Python where it finds the trainers: `node test/native/python.js -m pytest test/native`.
import {spawnSync} from 'node:child_process';
import process from 'node:process';
import {nativeEnvironment} from './environment.js';

const {python, env} = nativeEnvironment();
const {status} = spawnSync(python, process.argv.slice(2), {env, stdio: 'inherit'});
process.exitCode = status ?? 1;
