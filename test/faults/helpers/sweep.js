// A fault at each of a writer's file operations in turn.
import assert from 'node:assert/strict';
import path from 'node:path';
import {run} from './in-process.js';
import {failWith} from './intercept.js';
import {setScene} from './scene.js';

const canFillDisk = ({name, isChange}) => (isChange && !name.startsWith('rm')) || name.endsWith('sync');

/** `hits` picks the operations at which to begin. `strike` is given that operation and, if the fault lasts, all later ones. */
export const faults = {
	'an I/O error': {hits: () => true, strike: operation => failWith('EIO', operation)},
	'a disk that stays full': {hits: canFillDisk, lasts: true, strike: operation => canFillDisk(operation) ? failWith('ENOSPC', operation) : operation.proceed()},
	// A process that can do nothing more leaves just what a killed one does.
	'a crash': {hits: ({isChange}) => isChange, lasts: true, strike: operation => failWith('EIO', operation)},
	'a short read or write': {
		hits: ({name}) => name === 'read' || name === 'write',
		isHarmless: true,
		strike: ({parameters, proceed}) => proceed(parameters.with(3, Math.ceil(parameters[3] / 2))),
	},
};

/** Returns how many faults were injected. `before` is what the destination is at the start: `absent` or `old`. */
export async function sweep(t, writer, {hits, strike, lasts, isHarmless}, before) {
	const scene = await setScene(t, writer);
	const words = [...scene.words, '--overwrite'];
	for (let target = 0; ; target++) {
		let seen = 0;
		let context;
		scene.reset(before);
		// eslint-disable-next-line no-await-in-loop -- The runs share a destination.
		const {code, stderr} = await run(words, {
			root: scene.home,
			hook(operation) {
				assert.ok(!(operation.isChange && operation.file.startsWith(scene.root)), `${operation.name} of an input`);
				if (hits(operation) && seen++ === target) {
					context = `${operation.name} of ${path.relative(scene.home, operation.file)} (${target})`;
					return strike(operation);
				}

				return context && lasts ? strike(operation) : operation.proceed();
			},
		});
		if (!context) {
			scene.assertInputsUntouched();
			return target;
		}

		// Only a clean-up that was itself stopped may leave the work to the next run.
		const isTidy = scene.leftovers().length === 0;
		assert.ok(code === 0 || (!isHarmless && /\((?:EIO|ENOSPC)\)/.test(stderr)), `${context}: ${stderr}`);
		assert.ok(isTidy || lasts || code === 0, `${context} left its staging behind`);
		if (code === 0 || isTidy) {
			assert.equal(scene.state(), code === 0 ? 'new' : before, context);
		} else if (scene.state() !== before && scene.state() !== 'new') {
			assert.ok(scene.state() === 'absent' || writer === 'redist', `${context} left a mixture`);
		}

		if (!isTidy) {
			// eslint-disable-next-line no-await-in-loop -- As above.
			await scene.assertRecovers(before, context);
		}
	}
}
