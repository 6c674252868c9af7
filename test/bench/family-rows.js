// Exports that apply a family's rules, beside raw exports of the same checkpoints.
import {execFileSync} from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import {memoryWithin, timeWithin} from './targets.js';
import {dataDirectory, env, exportOf, python, script} from './workshop.js';

function inputOf(kind, size) {
	const directory = path.join(dataDirectory, `family-${kind}-${size}`);
	if (!fs.existsSync(directory)) {
		console.error(`Making ${directory}`);
		const draft = `${directory}.draft`;
		fs.rmSync(draft, {recursive: true, force: true});
		const options = {env, stdio: 'pipe', maxBuffer: Infinity};
		execFileSync(python, [script('families.py'), kind, draft, String(size)], options);
		fs.renameSync(draft, directory);
	}

	return {source: path.join(directory, 'dcp'), expect: path.join(directory, 'expected')};
}

const rowOf = (kind, title) => size => {
	const {source, expect} = inputOf(kind, size);
	return {
		title: `Export from DCP of 128 experts, ${title}`,
		contenders: {ckptop: exportOf(source, {expect}, '--config', expect), raw: exportOf(source, {}, '--raw')},
		targets: [timeWithin(1.15, 'ckptop', 'raw'), memoryWithin(128)],
	};
};

export const familyRows = {
	'family-split': rowOf('split', 'split into one tensor each'),
	'family-permuted': rowOf('permuted', 'with their rows permuted'),
	'family-transposed': rowOf('transposed', 'transposed'),
};
