import path from 'node:path';
import test from 'ava';
import {ckptopJson} from '../helpers/cli.js';
import {listOf} from '../helpers/runs.js';
import {f32, safetensors} from '../helpers/safetensors.js';
import {makeTree} from '../helpers/tree.js';

const adapter = (a, values) => safetensors(Object.fromEntries(values.flatMap((value, layer) => [
	[`layers.${layer}.lora_A.weight`, f32([1, 1], [a])],
	[`layers.${layer}.lora_B.weight`, f32([1, 1], [value])],
])));

test('an adapter whose every lora_B is zero is an anomaly, but not at step 1, nor if one has moved', async t => {
	const saves = {step_1: adapter(1, [0, 0]), step_10: adapter(1.001, [0, 0]), step_20: adapter(1.002, [0, 0.01])};
	const root = makeTree(t, Object.fromEntries(Object.entries(saves)
		.map(([name, file]) => [`${name}/adapter_model.safetensors`, file])));
	const flagged = [];
	for (const name of Object.keys(saves)) {
		// eslint-disable-next-line no-await-in-loop -- Each is compared with the one before.
		const {warnings} = await ckptopJson(['verify', path.join(root, name)]);
		flagged.push(warnings.some(warning => warning.includes('lora_B is still zero')));
	}

	t.deepEqual(flagged, [false, true, false]);
	const rows = await listOf(root);
	t.deepEqual(rows.map(({anomaly}) => anomaly), [null, 'untrained adapter: every lora_B is still zero', null]);
});
