import {spawn} from 'node:child_process';
import {once} from 'node:events';
import process from 'node:process';
import {text} from 'node:stream/consumers';
import {cliPath} from '../../helpers/cli.js';
import {run} from './in-process.js';

/** Starts the real program, with a fault as preload.js describes it. `ended` resolves to `{code, stderr}`; a signal's name is the code of a death. */
export function start(t, words, {fault, stdout = 'pipe'} = {}) {
	const preload = fault ? ['--import', import.meta.resolve('./preload.js')] : [];
	const child = spawn(process.execPath, [...preload, cliPath, ...words.map(String)], {stdio: ['ignore', stdout, 'pipe'], env: {...process.env, FAULT: JSON.stringify(fault)}});
	t.teardown(() => child.kill('SIGKILL'));
	const ended = Promise.all([once(child, 'exit'), text(child.stderr)]).then(([[code, signal], stderr]) => ({code: code ?? signal, stderr}));
	return {child, ended};
}

/** The operations with which an overwrite changes files, in order. */
export async function changesOf(scene) {
	const changes = [];
	scene.reset('old');
	await run([...scene.words, '--overwrite'], {
		root: scene.home,
		hook(operation) {
			changes.push(...(operation.isChange ? [operation] : []));
			return operation.proceed();
		},
	});
	return changes;
}
