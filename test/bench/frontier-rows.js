// Rows at the width of the largest runs, where the metadata costs more than the bytes.
import {execFileSync} from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import process from 'node:process';
import {f32, safetensors} from '../helpers/safetensors.js';
import {backdate} from '../helpers/saves.js';
import {writeExpertAdapter, writeMixture, writeRanks} from './frontier.js';
import {madeOnce} from './run-rows.js';
import {atMost, linear, mebibyte, memoryWithin, timeWithin} from './targets.js';
import {ckptop, cli, exportOf, filesOf, input, output, scratch} from './workshop.js';

const scaled = (count, size) => Math.ceil(count * Math.min(1, size / (2048 * mebibyte)));

const tensorsInLayer = 1161;
const tensorsOnRanks = 300;

const mixture = layers => madeOnce(`mixture-${layers}`, directory => writeMixture(directory, layers));
const onRanks = ranks => madeOnce(`ranks-${ranks}`, directory => writeRanks(directory, ranks, tensorsOnRanks));

/** `expected` holds the narrow input's weights as safetensors. */
function widthRow(title, [narrow, wide], growth, expected = narrow) {
	const verifyOf = source => ckptop(['verify', source], {reads: [source], prints: /"status": ?"ok"/});
	return {
		title,
		contenders: {
			'narrow export': exportOf(narrow, {expect: expected}),
			'wide export': exportOf(wide),
			'narrow verify': verifyOf(narrow),
			'wide verify': verifyOf(wide),
		},
		targets: ['export', 'verify'].flatMap(job =>
			[memoryWithin(256, `wide ${job}`), linear(`narrow ${job}`, `wide ${job}`, growth)]),
	};
}

/** Its last line of output, as JSON. */
function resultOf(program, words) {
	const env = {...process.env, XDG_STATE_HOME: path.join(scratch, 'state')};
	const options = {env, maxBuffer: Infinity, stdio: ['ignore', 'pipe', 'ignore']};
	return JSON.parse(execFileSync(process.execPath, [program, ...words, '--json'], options));
}

function inScratch(measure) {
	return program => {
		try {
			return measure(program);
		} finally {
			fs.rmSync(scratch, {recursive: true, force: true});
		}
	};
}

function writeLongState(file, bytes) {
	const entryAt = step =>
		JSON.stringify({epoch: step / 1e6, grad_norm: 1.5, loss: 2 + (1 / step), step}, undefined, 2);
	fs.writeFileSync(file, `{"log_history": [${entryAt(1)}`);
	let step = 1;
	while (fs.statSync(file).size < bytes) {
		const first = step + 1;
		fs.appendFileSync(file, Array.from({length: 10_000}, (_, index) => `,\n${entryAt(first + index)}`).join(''));
		step += 10_000;
	}

	fs.appendFileSync(file, `], "global_step": ${step}}`);
	return step;
}

export const frontierRows = {
	'width-tensors'(size) {
		const layers = scaled(12, size);
		const title = `A mixture of ${layers * tensorsInLayer} tensors (narrow), and of ten times as many (wide)`;
		return widthRow(title, [mixture(layers), mixture(10 * layers)], 10);
	},

	'width-ranks'(size) {
		const ranks = scaled(1024, size);
		const title = `${tensorsOnRanks} tensors as sharded on ${ranks} ranks (narrow) and ${4 * ranks} (wide)`;
		return widthRow(title, [onRanks(ranks), onRanks(4 * ranks)], 4);
	},

	'width-ranks-dcp'(size) {
		const ranks = scaled(1024, size);
		const title = `${tensorsOnRanks} tensors as DCP on ${ranks} ranks (narrow) and ${4 * ranks} (wide)`;
		const inputs = [ranks, 4 * ranks].map(count => input('wide-dcp', count, tensorsOnRanks));
		return widthRow(title, inputs.map(each => path.join(each, 'dcp')), 4, path.join(inputs[0], 'whole'));
	},

	'width-history'(size) {
		const [saves, source] = [scaled(100, size), mixture(60)];
		// Hard links, so that the saves take no more room than one. The untimed round verifies them all.
		const run = madeOnce(`wide-run-${saves}`, root => {
			for (let step = 1; step <= saves; step++) {
				fs.mkdirSync(path.join(root, `step_${step}`), {recursive: true});
				for (const file of filesOf(source)) {
					fs.linkSync(file, path.join(root, `step_${step}`, path.basename(file)));
				}
			}
		});
		return {
			title: `The history of ${saves} verified saves of ${60 * tensorsInLayer} tensors`,
			contenders: {ckptop: ckptop(['history', run], {prints: /"last_good"/})},
			targets: [memoryWithin(256), atMost('CPU time of ckptop', 20, ({ckptop}) => ckptop.cpu, 's')],
		};
	},

	'width-statistics': () => ({
		title: `What is stored of one verified save of ${60 * tensorsInLayer} tensors`,
		measure: inScratch(program => {
			resultOf(program, ['verify', mixture(60)]);
			return {bytes: filesOf(scratch).reduce((sum, file) => sum + fs.statSync(file).size, 0)};
		}),
		targets: [atMost('the state directory', 1.5, ({bytes}) => bytes / 1e6, 'MB')],
	}),

	'width-lora'() {
		const mergeOf = (layers, experts) => {
			const root = madeOnce(`expert-lora-${layers}-${experts}`, directory => {
				writeMixture(path.join(directory, 'base'), layers, experts);
				writeExpertAdapter(path.join(directory, 'adapter'), layers, experts);
			});
			const [adapter, base] = [path.join(root, 'adapter'), path.join(root, 'base')];
			return {merge: exportOf(adapter, {}, '--merge-lora', '--base', base), plain: exportOf(base)};
		};

		const [wide, deep] = [mergeOf(4, 384), mergeOf(32, 48)];
		return {
			title: 'Merge a LoRA on every expert: 4 layers of 384 (wide), and 32 layers of 48 (deep)',
			contenders: {wide: wide.merge, deep: deep.merge, export: wide.plain},
			targets: [linear('deep', 'wide', 1), timeWithin(2, 'wide', 'export')],
		};
	},

	'memory-stated': size => ({
		title: 'The memory that an export says it needs, beside what it takes',
		measure: inScratch(program => {
			const sources = {small: mixture(1), large: input('dcp-rows', size), wide: mixture(scaled(120, size))};
			return Object.fromEntries(Object.entries(sources).map(([name, source]) => {
				const words = ['export', source, output, '--overwrite'];
				const {memory_needed: stated, peak_rss_kb: taken} = resultOf(program, words);
				return [name, Math.max(stated / 1024 / taken, taken * 1024 / stated)];
			}));
		}),
		targets: ['small', 'large', 'wide']
			.map(name => atMost(`larger / smaller, ${name}`, 1.25, ratios => ratios[name])),
	}),

	'history-long-state'(size) {
		const megabytes = scaled(200, size);
		const run = madeOnce(`long-state-${megabytes}`, root => {
			const draft = path.join(root, 'draft');
			fs.mkdirSync(draft, {recursive: true});
			fs.writeFileSync(path.join(draft, 'model.safetensors'), safetensors({weight: f32([2], [3, 4])}));
			const step = writeLongState(path.join(draft, 'trainer_state.json'), megabytes * 1e6);
			backdate(draft);
			fs.renameSync(draft, path.join(root, `checkpoint-${step}`));
		});
		return {
			title: `The history of a run whose trainer_state.json is ${megabytes} MB`,
			contenders: {ckptop: ckptop(['history', run], {prints: /"last_good"/})},
			targets: [memoryWithin(192)],
		};
	},

	'prune-plan'(size) {
		const count = scaled(2000, size);
		const run = madeOnce(`plain-files-${count}`, root => {
			fs.mkdirSync(root, {recursive: true});
			for (let step = 1; step <= count; step++) {
				const file = path.join(root, `model_step_${step}.safetensors`);
				const time = (Date.now() / 1000) - 3600 - count + step;
				fs.writeFileSync(file, safetensors({weight: f32([2], [3, 4 + (step / count)])}));
				fs.utimesSync(file, time, time);
			}
		});
		return {
			title: `Plan a prune of ${count} plain files`,
			contenders: {ckptop: {command: [process.execPath, cli, 'prune', run, '--keep-last', '3'], reads: [run]}},
			targets: [atMost('ckptop', 5, ({ckptop}) => ckptop.seconds, 's')],
		};
	},
};
