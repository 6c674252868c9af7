// Tiny models as files, and export, average and diff run on them in this process.
import fs from 'node:fs';
import path from 'node:path';
import {control, write} from './engine.js';
import {f32, safetensors} from './safetensors.js';
import {makeTree} from './tree.js';
import {prepareAverage} from '#source/models/conversions/average.js';
import {prepareExport} from '#source/models/conversions/export.js';
import {openCheckpoint} from '#source/saves/open.js';

const familyFixtures = path.join(import.meta.dirname, '../fixtures/families');

export const familyNames = fs.readdirSync(familyFixtures).map(name => path.basename(name, '.json'));

export function countingUp(shape, first = 0) {
	const length = shape.reduce((product, size) => product * size, 1);
	return f32(shape, Array.from({length}, (_, index) => first + index));
}

/** What transformers said of a class (see makers/families.py), with `tensors` as the state dict itself. */
export function familyFixture(className) {
	const described = JSON.parse(fs.readFileSync(path.join(familyFixtures, `${className}.json`)));
	const entries = described.tensors.map(([name, shape, first]) => [name, countingUp(shape, first)]);
	const tensors = Object.fromEntries(entries);
	return {...described, tensors};
}

export const renamed = (tensors, rename) =>
	Object.fromEntries(Object.entries(tensors).map(([name, tensor]) => [rename(name), tensor]));

/** A directory with weights and a config, which is an object or its text. */
export function modelDirectory(t, tensors, config, otherFiles = {}) {
	const text = typeof config === 'string' ? config : JSON.stringify(config);
	return makeTree(t, {'model.safetensors': safetensors(tensors), 'config.json': text, ...otherFiles});
}

/** A checkpoint that stands for a trainer's state dict, and not for files that save_pretrained wrote. */
export function stateDict(t, tensors, config) {
	return {...openCheckpoint(modelDirectory(t, tensors, config)), format: 'torch'};
}

const opened = source => typeof source === 'string' ? openCheckpoint(source) : source;

/** The conversion alone, with the names that it would write. No worker starts. */
export async function planned(t, source, options) {
	const destination = path.join(makeTree(t), 'out');
	const conversion = await prepareExport(opened(source), {destination, dryRun: true, ...options}, control);
	const outputs = new Map(conversion.plan.outputs.map(({name, segments}) => [name, segments]));
	const [header] = outputs.get('model.safetensors') ?? [];
	const {__metadata__: _, ...headers} = header ? JSON.parse(new TextDecoder().decode(header.data.subarray(8))) : {};
	const textOf = name => new TextDecoder().decode(outputs.get(name)[0].data);
	const [files, names] = [[...outputs.keys()].toSorted(), Object.keys(headers).toSorted()];
	return {...conversion, files, headers, names, textOf};
}

export async function exported(t, source, options) {
	const destination = path.join(makeTree(t), options?.name ?? 'out');
	const conversion = await prepareExport(opened(source), {destination, verify: true, ...options}, control);
	return {...conversion, out: await write(conversion, destination)};
}

export async function averaged(t, sources, options) {
	const destination = path.join(makeTree(t), 'out');
	const inputs = sources.map(source => opened(source));
	const settings = {destination, verify: true, sources: inputs.map(input => input.path), ...options};
	const conversion = await prepareAverage(inputs, settings, control);
	return {...conversion, out: await write(conversion, destination)};
}
