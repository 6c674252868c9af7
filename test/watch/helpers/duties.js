import fs from 'node:fs';
import process from 'node:process';
import {cliPath} from '../../helpers/cli.js';
import {ckptop} from '../../helpers/watcher.js';

/** How a hook runs the built program. */
export const ownCommand = `'${process.execPath}' '${cliPath}'`;

export const linesOf = file => fs.existsSync(file) ? fs.readFileSync(file, 'utf8').split('\n').filter(Boolean) : [];

export const namesIn = directory => fs.readdirSync(directory).filter(name => !name.startsWith('.')).toSorted();

/** Runs `watch --once`. `error` is what it prints last if it fails. */
export async function watchOnce(run, ...flags) {
	const {code, stdout} = await ckptop(run, 'watch', run.root, '--once', '--json', ...flags);
	const lines = stdout.split('\n').filter(Boolean).map(line => JSON.parse(line));
	const [alerts, jobs] = ['alert', 'job'].map(name => lines.filter(({event}) => event === name));
	return {code, alerts, alertKinds: alerts.map(({kind}) => kind), jobs, error: lines.find(({event}) => !event)};
}
