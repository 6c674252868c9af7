// Runs the frameworks' Python with the given arguments: `node test/interop/python.js -m pytest`.
import {spawnSync} from 'node:child_process';
import process from 'node:process';
import {pythonEnvironment} from './environment.js';

const {python, env} = pythonEnvironment();
const {status} = spawnSync(python, process.argv.slice(2), {env, stdio: 'inherit'});
process.exitCode = status ?? 1;
