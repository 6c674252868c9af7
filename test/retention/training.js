// A run of the transformers Trainer that a test drives save by save, and the accidents that befall its saves.
import fs from 'node:fs';
import path from 'node:path';
import {failWith} from '../faults/helpers/intercept.js';
import {zipEntries} from '../faults/helpers/zip.js';
import {f32, readSafetensors, safetensors, valuesOf} from '../helpers/safetensors.js';
import {fixture} from '../helpers/scratch.js';
import {makeTree} from '../helpers/tree.js';

const template = path.join(fixture('hf-trainer').root, 'run/checkpoint-3');
const {metadata, tensors} = readSafetensors(path.join(template, 'model.safetensors'));
const templateState = JSON.parse(fs.readFileSync(path.join(template, 'trainer_state.json')));

// Each save is ten minutes younger than the one before. Whole seconds can be set again exactly.
let clock = Math.floor(Date.now() / 1000) - 30_000_000;
let saveCount = 0;

/** Dates a file or a directory as the newest thing that has been written, which is still long ago. */
export function stamp(target) {
	clock += 600;
	for (const file of pathsIn(target)) {
		fs.utimesSync(file, clock, clock);
	}

	return target;
}

function pathsIn(target) {
	const inside = fs.statSync(target).isDirectory() ? fs.readdirSync(target, {recursive: true}) : [];
	return [target, ...inside.map(name => path.join(target, name))];
}

/** Every value of the tensors whose names match becomes `value`. */
const filling = (pattern, value) => (name, values) => pattern.test(name) ? values.map(() => value) : values;

const weightFaults = {
	nan: filling(/down_proj/, Number.NaN),
	inf: filling(/up_proj/, Infinity),
	'one inf': (name, values) => name.includes('o_proj') ? values.with(5, -Infinity) : values,
	zeros: filling(/./, 0),
	'one zero tensor': filling(/gate_proj/, 0),
};

const fileFaults = {
	rot,
	cut: save => fs.truncateSync(path.join(save, 'optimizer.pt'), 9000),
	unfinished(save) {
		for (const name of fs.readdirSync(save).filter(name => !/^(?:config|model)\./.test(name))) {
			fs.rmSync(path.join(save, name));
		}

		fs.truncateSync(path.join(save, 'model.safetensors'), 2000);
	},
};

/** Writes a save with weights of its own, in place of any of that name. `fault` is a key of the tables above. */
export function train(root, step, {name = `checkpoint-${step}`, fault, evalLoss} = {}) {
	const save = path.join(root, name);
	fs.rmSync(save, {recursive: true, force: true});
	fs.cpSync(template, save, {recursive: true});

	saveCount++;
	const spoil = weightFaults[fault] ?? ((_, values) => values);
	const trained = Object.entries(tensors).map(([key, tensor]) =>
		[key, f32(tensor.shape, spoil(key, valuesOf(tensor).map(value => value * (1 + (saveCount / 1e5)))))]);
	fs.writeFileSync(path.join(save, 'model.safetensors'), safetensors(Object.fromEntries(trained), metadata));

	const log = [{step, loss: 2}, ...evalLoss === undefined ? [] : [{step, eval_loss: evalLoss}]];
	const state = {...templateState, global_step: step, max_steps: 1e6, log_history: log, stateful_callbacks: {}};
	fs.writeFileSync(path.join(save, 'trainer_state.json'), JSON.stringify(state));
	fileFaults[fault]?.(save);
	return stamp(save);
}

/** A run with a save for each step, written in that order. A step may be given as `[step, options]`. */
export function trainedRun(t, ...steps) {
	const root = path.join(makeTree(t, {'run/': ''}), 'run');
	for (const [step, options] of steps.map(each => [each].flat())) {
		train(root, step, options);
	}

	return root;
}

export const saveAt = (root, step) => path.join(root, `checkpoint-${step}`);

export const stepsIn = root => fs.readdirSync(root).map(name => Number(/\d+/.exec(name))).toSorted((a, b) => a - b);

/** Changes a value of the optimizer's, and leaves the file's size, time and inode. Only its CRC can tell. */
export function rot(save) {
	const file = path.join(save, 'optimizer.pt');
	const {atime, mtime} = fs.statSync(file);
	const bytes = fs.readFileSync(file);
	const {start} = zipEntries(bytes).find(({name, start, end}) => name.includes('/data/') && end - start > 64);
	bytes[start]++;
	fs.writeFileSync(file, bytes);
	fs.utimesSync(file, atime, mtime);
}

/** Moves a directory as `mv` does between filesystems: the times stay, and the inodes do not. */
export function moveByCopying(source, destination) {
	fs.cpSync(source, destination, {recursive: true});
	for (const file of pathsIn(source)) {
		const {atime, mtime} = fs.statSync(file);
		fs.utimesSync(path.join(destination, path.relative(source, file)), atime, mtime);
	}

	fs.rmSync(source, {recursive: true});
}

const isRead = ({name}) => /^(?:open|read)/.test(name);

/** Which of the operations on a save fail. Removal never does, so only prune's own care spares the save. */
export const outages = {
	'no file can be read': isRead,
	'the directory cannot be listed': ({name}) => name.startsWith('list'),
	'the optimizer cannot be read': operation => isRead(operation) && operation.file.endsWith('optimizer.pt'),
	'trainer_state.json cannot be read': operation => isRead(operation) && operation.file.endsWith('_state.json'),
};

/** The options of a command during which an outage strikes one save. */
export function duringOutage(save, outage = 'no file can be read', code = 'EIO') {
	const isStruck = operation => `${operation.file}/`.startsWith(`${save}/`) && outages[outage](operation);
	return {root: save, hook: operation => isStruck(operation) ? failWith(code, operation) : operation.proceed()};
}
