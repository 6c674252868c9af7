import test from 'ava';
import {allOrSampled} from './helpers/sampling.js';
import {writers} from './helpers/scene.js';
import {faults, sweep} from './helpers/sweep.js';

for (const writer of Object.keys(writers)) {
	for (const [name, fault] of Object.entries(faults)) {
		test.serial(`${writer} loses nothing to ${name} at ${allOrSampled} operations of an overwrite`, async t => {
			const count = await sweep(t, writer, fault, 'old');
			t.log(`${count} faults`);
			t.true(count > 3);
		});
	}
}

// Only the commit depends on whether the destination exists, and it has three forms.
for (const writer of ['average', 'to-safetensors', 'redist']) {
	for (const name of ['an I/O error', 'a crash']) {
		test.serial(`${writer} writes all or nothing after ${name} at ${allOrSampled} operations`, async t => {
			const count = await sweep(t, writer, faults[name], 'absent');
			t.log(`${count} faults`);
			t.true(count > 3);
		});
	}
}
