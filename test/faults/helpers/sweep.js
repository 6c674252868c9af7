// A fault at each of a writer's file operations in turn.
import assert from 'node:assert/strict';
import path from 'node:path';
import {inTurn, run} from './in-process.js';
import {failWith, shortened} from './intercept.js';
import {range, sampleOf} from './sampling.js';
import {setScene} from './scene.js';

const canFillDisk = ({name, isChange}) => (isChange && name !== 'remove') || name === 'sync';

/**
`hits` picks the operations at which a fault can begin. `strike` is given that operation and, if the fault `lasts`, all
later ones. A job must succeed in spite of a fault that `isHarmless`.
*/
export const faults = {
	'an I/O error': {hits: () => true, strike: operation => failWith('EIO', operation)},
	'a disk that stays full': {
		hits: canFillDisk,
		lasts: true,
		strike: operation => canFillDisk(operation) ? failWith('ENOSPC', operation) : operation.proceed(),
	},
	// A process that can do nothing more leaves just what a killed one does.
	'a crash': {hits: ({isChange}) => isChange, lasts: true, strike: operation => failWith('EIO', operation)},
	'a short read or write': {
		hits: ({name}) => name === 'read' || name === 'write',
		isHarmless: true,
		strike: operation => shortened(operation, Math.ceil(operation.parameters[0].length / 2)),
	},
};

/** Returns how many faults were injected. `before` is what the destination is at the start: `absent` or `old`. */
export async function sweep(t, writer, fault, before) {
	const scene = await setScene(t, writer);
	const {hit, code, stderr} = await runWithFault(scene, fault, {before});
	assert.equal(code, 0, stderr);
	// The commit is short, and is where a fault could lose something, so it gets a sample of its own.
	const commitStart = hit.findIndex(({file}) => file.endsWith('commit.json.part'));
	const targets = [range(hit.length).slice(0, commitStart), range(hit.length).slice(commitStart)]
		.flatMap(stretch => sampleOf(stretch, 3, `${writer} ${before} ${hit.length}`));
	await inTurn(targets, async target => {
		await assertNothingLost(scene, {...fault, writer, before}, await runWithFault(scene, fault, {before, target}));
	});
	scene.assertInputsUntouched();
	return targets.length;
}

async function runWithFault(scene, {hits, strike, lasts}, {before, target}) {
	const hit = [];
	let context;
	scene.reset(before);
	const outcome = await run([...scene.words, '--overwrite'], {
		root: scene.home,
		hook(operation) {
			assert.ok(!(operation.isChange && operation.file.startsWith(scene.root)), `${operation.name} of an input`);
			if (hits(operation) && hit.push(operation) - 1 === target) {
				context = `${operation.name} of ${path.relative(scene.home, operation.file)} (${target})`;
				return strike(operation);
			}

			return context && lasts ? strike(operation) : operation.proceed();
		},
	});
	assert.equal(context === undefined, target === undefined, `Operation ${target} was not reached.`);
	return {...outcome, context, hit};
}

async function assertNothingLost(scene, {writer, before, lasts, isHarmless}, {code, stderr, context}) {
	assert.ok(code === 0 || (!isHarmless && /\((?:EIO|ENOSPC)\)/.test(stderr)), `${context}: ${stderr}`);
	// Only a clean-up that was itself stopped may leave its work to the next run.
	const isClean = scene.leftovers().length === 0;
	assert.ok(isClean || lasts || code === 0, `${context} left its staging directory behind`);
	if (code === 0 || isClean) {
		assert.equal(scene.state(), code === 0 ? 'new' : before, context);
	} else {
		// Redist replaces its files one by one.
		const allowed = writer === 'redist' ? [before, 'new', 'absent', 'mixed'] : [before, 'new', 'absent'];
		assert.ok(allowed.includes(scene.state()), `${context} left a mixture`);
	}

	if (!isClean) {
		await scene.assertRecovers(before, context);
	}
}
