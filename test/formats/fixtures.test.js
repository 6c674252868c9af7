// Every fixture, against what the framework that wrote it says it holds.
import test from 'ava';
import {digested, pick, slotsOf} from '../helpers/engine.js';
import {verify} from '../helpers/formats.js';
import {allFixtures} from '../helpers/scratch.js';
import {openCheckpoint} from '#source/saves/open.js';

for (const expected of allFixtures()) {
	test(`${expected.name} is read and verified`, async t => {
		const checkpoint = openCheckpoint(expected.source, {optimizer: true});
		const {format, step = null, worldSize = null} = checkpoint;
		t.deepEqual([format, step, worldSize], [expected.format, expected.step, expected.world_size]);
		t.deepEqual(await digested(checkpoint.weights), expected.weights);
		t.like(await verify(expected.source), {status: 'ok', evidence: expected.evidence});
	});
}

// These optimizers number their parameters in several groups, so their slots have no names.
const nameless = new Set(['hf-trainer']);

for (const expected of allFixtures().filter(({optimizer, name}) => optimizer && !nameless.has(name))) {
	test(`the optimizer of ${expected.name} is joined under its parameters' names`, async t => {
		const slots = slotsOf(expected.optimizer);
		const {optimizer} = openCheckpoint(expected.source, {optimizer: true});
		t.deepEqual(pick(await digested(optimizer.map(({tensor}) => tensor)), Object.keys(slots)), slots);
	});
}
