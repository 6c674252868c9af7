import path from 'node:path';
import test from 'ava';
import {digested, saveArchive} from '../helpers/engine.js';
import {verify} from '../helpers/formats.js';
import {fixture} from '../helpers/scratch.js';
import {makeTree} from '../helpers/tree.js';
import {volume} from '#source/core/box.js';
import {Float, Global, dict} from '#source/formats/codecs/pickle/values.js';
import {literalTensor} from '#source/formats/codecs/torch/write.js';
import {openCheckpoint} from '#source/saves/open.js';

const zeros = (...shape) => literalTensor(new Float32Array(volume(shape)), shape);
const scalar = value => literalTensor(Float32Array.of(value), []);

async function open(t, root, name = 'file.pt') {
	return openCheckpoint(await saveArchive(path.join(makeTree(t), name), dict(root)), {optimizer: true});
}

const namesOf = ({weights}) => weights.map(({name}) => name);
const adam = (shapes, ...groups) => dict({
	state: new Map(shapes.map((shape, index) => [index, dict({step: scalar(7), exp_avg: zeros(...shape)})])),
	param_groups: groups.map(group => dict({lr: new Float(0.1), ...group})),
});

test('a dict called model wins over a larger one, and otherwise the largest does', async t => {
	t.deepEqual(namesOf(await open(t, {big: dict({a: zeros(9)}), app: dict({model: dict({b: zeros(1)})})})), ['b']);
	const optim = dict({state: dict({a: dict({exp_avg: zeros(99)})})});
	t.deepEqual(namesOf(await open(t, {rng: zeros(2), net: dict({a: zeros(9)}), optim})), ['a']);
});

test('where the model is split into several dicts, a warning names those that were not taken', async t => {
	const {warnings} = await open(t, {model: dict({encoder: dict({w: zeros(3, 3)}), head: dict({b: zeros(1)})})});
	t.regex(warnings[0], /under model\.encoder.*under model\.head/);
});

test('an optimizer is known by its shape under any key, but a config with param_groups is not one', async t => {
	const config = dict({param_groups: [dict({lr: 1})]});
	const checkpoint = await open(t, {net: dict({a: zeros(2)}), opt: adam([[2]], {params: [0]}), config});
	t.deepEqual([...checkpoint.nameOptimizer().state.keys()], ['a']);
});

test('a key called optimized_model is not an optimizer', async t => {
	const checkpoint = await open(t, {optimized_model: dict({a: zeros(2)}), ema: dict({b: zeros(2)})});
	t.deepEqual([namesOf(checkpoint), checkpoint.hasOptimizer], [['a'], false]);
});

test('a NaN in a learning rate that is a tensor is found', async t => {
	const optimizer = adam([[2]], {params: [0], lr: scalar(Number.NaN)});
	const checkpoint = await open(t, {model: dict({a: zeros(2)}), optimizer});
	t.like(await verify(checkpoint.path), {status: 'non-finite', problems: [{tensor: 'optimizer.param_groups.0.lr'}]});
});

test('a NaN in a complex32 tensor is found', async t => {
	// The upper half of a float32 NaN is a float16 NaN, so these bytes are one complex32 with a NaN imaginary part.
	const z = literalTensor(Float32Array.of(Number.NaN), [1]);
	z.callee = new Global('torch._utils', '_rebuild_tensor_v3');
	z.arguments[6] = new Global('torch', 'complex32');
	const checkpoint = await open(t, {z});
	t.like(await verify(checkpoint.path), {status: 'non-finite', problems: [{tensor: 'z'}]});
});

test('an EMA copy is named in a warning, and --key picks it', async t => {
	const {source, ema} = fixture('torch-wrapped');
	t.regex(openCheckpoint(source).warnings[0], /under model.*under ema.*\{key/);
	t.deepEqual(await digested(openCheckpoint(source, {key: 'ema'}).weights), ema);
	t.throws(() => openCheckpoint(source, {key: 'swa'}), {message: /\{key\}` may be model, ema/});
});

test('the step is the record\'s, else the name\'s, else the optimizer\'s, and is never a weight', async t => {
	const root = {a: zeros(2), optimizer: adam([[2]], {params: [0]})};
	const recorded = await open(t, {...root, step: scalar(3)}, 'step_5.pt');
	const [named, bare] = [await open(t, root, 'step_5.pt'), await open(t, root)];
	t.deepEqual([recorded.step, named.step, bare.step], [3, 5, 7]);
	t.deepEqual(namesOf(recorded), ['a']);
});

test('names lose their wrappers, and those that then collide are refused', async t => {
	const wrapped = {'module._orig_mod.layers.0._checkpoint_wrapped_module.module.w': zeros(1)};
	const checkpoint = await open(t, {...wrapped, 'my_orig_mod.w': zeros(1)});
	t.deepEqual(namesOf(checkpoint), ['layers.0.module.w', 'my_orig_mod.w']);
	await t.throwsAsync(open(t, {'module.w': zeros(1), w: zeros(1)}), {message: /module\.w and w are both w/});
});

test('numbered parameters are named only where there is one way to match them', async t => {
	const model = dict({a: zeros(2), mask: zeros(3), b: zeros(3), c: zeros(4)});
	const named = async optimizer => {
		const checkpoint = await open(t, {model, optimizer});
		return [...checkpoint.nameOptimizer().state.keys()];
	};

	t.deepEqual(await named(adam([[2], [4]], {params: [0, 1]})), ['a', 'c']);
	const groupsWithNames = [{params: [0], param_names: ['b']}, {params: [1], param_names: ['a']}];
	t.deepEqual(await named(adam([[3], [2]], ...groupsWithNames)), ['b', 'a']);
	await t.throwsAsync(named(adam([[2], [3], [4]], {params: [0, 1, 2]})), {message: /nothing proves which name/});
	await t.throwsAsync(named(adam([[2], [4]], {params: [0]}, {params: [1]})), {message: /nothing proves which name/});
});

test('numbers that DCP has turned into text still count as numbers', async t => {
	const optimizer = adam([[2]], {params: [0]});
	optimizer.set('state', dict({0: optimizer.get('state').get(0)}));
	const checkpoint = await open(t, {a: zeros(2), optimizer});
	t.deepEqual([...checkpoint.nameOptimizer().state.keys()], ['a']);
});

test('flattened settings are gathered into groups again', async t => {
	const optimizer = dict({
		'state.x.a.exp_avg': zeros(2),
		'param_groups.x.a.weight_decay': new Float(0.1),
		'param_groups.x.b.weight_decay': new Float(0),
		'param_groups.x.c.weight_decay': new Float(0.1),
	});
	const checkpoint = await open(t, {'x.a': zeros(2), optimizer});
	const {state, groups} = checkpoint.nameOptimizer();
	t.deepEqual([...state.get('x.a').keys()], ['exp_avg']);
	t.deepEqual(groups, [
		dict({weight_decay: new Float(0.1), params: ['x.a', 'x.c']}),
		dict({weight_decay: new Float(0), params: ['x.b']}),
	]);
});
