import {spawn} from 'node:child_process';
import {once} from 'node:events';
import path from 'node:path';
import process from 'node:process';
import {text} from 'node:stream/consumers';
import {cliPath} from '../../helpers/cli.js';
import {run} from './in-process.js';

/**
Starts the real program, perhaps with a fault as faulty-ckptop.js describes it. `ended` resolves to `{code, stderr}`,
where the code of a process that was killed is the signal's name.
*/
export function start(t, words, {fault, stdout = 'pipe'} = {}) {
	const program = fault ? path.join(import.meta.dirname, 'faulty-ckptop.js') : cliPath;
	const options = {stdio: ['ignore', stdout, 'pipe'], env: {...process.env, FAULT: JSON.stringify(fault)}};
	const child = spawn(process.execPath, [program, ...words.map(String)], options);
	t.teardown(() => child.kill('SIGKILL'));
	const ended = Promise.all([once(child, 'exit'), text(child.stderr)])
		.then(([[code, signal], stderr]) => ({code: code ?? signal, stderr}));
	return {child, ended};
}

/** The operations with which an overwrite changes files, in order. */
export async function changesOf(scene) {
	const operations = [];
	scene.reset('old');
	await run([...scene.words, '--overwrite'], {
		root: scene.home,
		hook(operation) {
			operations.push(operation);
			return operation.proceed();
		},
	});
	return operations.filter(({isChange}) => isChange);
}
