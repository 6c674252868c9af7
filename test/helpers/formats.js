// Verifies and reshards in this process, which is far cheaper than starting the command.
import fs from 'node:fs';
import path from 'node:path';
import {control, write} from './engine.js';
import {makeTree} from './tree.js';
import {conversionOf, layOutReshard} from '#source/models/conversions/reshard.js';
import {verifyCheckpoint} from '#source/models/examine/verify.js';

export const verify = async (source, options = {}) => verifyCheckpoint(source, options, control);

export function planReshard(source, options) {
	const request = {toSharded: false, dropOptimizer: false, verify: true, ...options};
	return conversionOf(layOutReshard(source, request), request);
}

/** Writes the result to `out`, and resolves to the receipt with the warnings. */
export async function reshard(source, out, options) {
	const conversion = planReshard(source, options);
	fs.mkdirSync(out, {recursive: true});
	await write(conversion, out);
	return {...conversion.details, warnings: conversion.warnings};
}

/** The path of something in test/fixtures, such as `dcp-variants/idle-rank`. */
export const fixturePath = name => path.join(import.meta.dirname, '../fixtures', name);

/** A directory called `name` that holds copies of fixtures. `parts` maps a place in it to a fixture's path. */
export function assemble(t, parts, name = 'save') {
	const home = makeTree(t);
	const source = path.join(home, name);
	for (const [place, fixtures] of Object.entries(parts)) {
		for (const fixture of [fixtures].flat()) {
			fs.cpSync(fixturePath(fixture), path.join(source, place), {recursive: true});
		}
	}

	return {source, out: path.join(home, 'out')};
}

export const namesOf = tensors => tensors.map(({name}) => name);
