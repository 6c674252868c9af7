// A user's program, which test/package.js compiles against the installed declarations and then runs.
import {CkptopError, exportModel, latest, verify, watch} from 'ckptop';

function check(isTrue: boolean, claim: string): void {
	if (!isTrue) {
		throw new Error(`It is not true that ${claim}.`);
	}
}

export async function use(source: string, config: string, destination: string, run: string): Promise<void> {
	const phases = new Set<string>();
	const exported = await exportModel(source, destination, {config, onProgress: ({phase}) => phases.add(phase)});
	check(exported.dst === destination && phases.has('export'), 'an export gives its result and its progress');

	const {path, step} = await latest(run);
	const verdict = await verify(path);
	check(step === 2 && verdict.status === 'ok', 'the latest save verifies');

	const error: unknown = await exportModel(source, destination, {config}).catch((error: unknown) => error);
	check(error instanceof CkptopError && error.code === 'destination-exists', 'an error has its code');

	// The watcher reads saves in child processes.
	const stop = new AbortController();
	await watch(run, {
		signal: stop.signal,
		onEvent(event) {
			if (event.event === 'checkpoint' && event.status === 'ok') {
				stop.abort();
			}
		},
	});
}

export async function misuse(error: CkptopError): Promise<unknown[]> {
	return [
		// @ts-expect-error -- There is no such option.
		await latest('run', {bset: true}),
		// @ts-expect-error -- There is no such dtype.
		await exportModel('run', 'model', {dtype: 'int3'}),
		// @ts-expect-error -- There is no such key.
		await verify('run').then(({verdict}) => verdict),
		// @ts-expect-error -- There is no such code.
		error.code === 'no-such-code',
	];
}
