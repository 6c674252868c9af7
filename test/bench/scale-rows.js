// Rows that run one job at two scales: of bytes for memory, and of pieces for width.
import fs from 'node:fs';
import path from 'node:path';
import {atMost, linear, memoryWithin} from './targets.js';
import {bytesOf, ckptop, exportOf, filesOf, input, output} from './workshop.js';

const fullSize = 2 * (2 ** 30);

const jobs = {
	export: source => exportOf(source, {expect: source}, '--raw'),
	verify: source => ckptop(['verify', source], {reads: [source], prints: /"evidence": ?"sha256"/}),
	reshard: source => ckptop(['reshard', source, output, '--world-size', '3'], {reads: [source], expect: source}),
	// The mean of a checkpoint and its twin is that checkpoint, and costs no more disk.
	average(source) {
		const words = ['average', '--checkpoints', source, twin(source), '--output', output, '--raw'];
		return ckptop(words, {reads: [source], expect: source});
	},
};

export const scaleRows = {
	...Object.fromEntries(Object.keys(jobs).flatMap(job => [
		[`memory-${job}`, size => memoryRow(job, 'sharded-weights', size)],
		[`memory-one-tensor-${job}`, size => memoryRow(job, 'sharded-one-tensor', size)],
	])),
	'width-sharded': size => ranksRow('sharded', size),
	'width-dcp': size => ranksRow('dcp', size),
	'width-experts-dcp': size => expertsRow('dcp', size),
	'width-experts-hf': size => expertsRow('hf', size),
};

function memoryRow(job, kind, size) {
	const [small, large] = [Math.round(size / 2), size * 5].map(bytes => input(kind, bytes));
	const [smallGiB, largeGiB] = [small, large].map(source => (bytesOf(source) / (2 ** 30)).toFixed(2));
	return {
		title: `${job} of ${smallGiB} GiB (small) and ${largeGiB} GiB (large), ${kind}`,
		contenders: {small: jobs[job](small), large: jobs[job](large)},
		targets: [
			memoryWithin(128, 'large'),
			atMost('peak RSS, large / small', 1.1, results => results.large.rss / results.small.rss),
			linear('small', 'large', bytesOf(large) / bytesOf(small)),
		],
	};
}

function ranksRow(format, size) {
	const ranks = scaled(128, size);
	const [narrow, wide] = [ranks, 4 * ranks].map(count => input('wide', count));
	const limited = {openFiles: 256};
	const exportFrom = directory =>
		exportOf(path.join(directory, format), {...limited, expect: path.join(directory, 'whole')}, '--raw');
	const inspected = {...limited, reads: [wide], prints: /"tensors": ?1000/};
	return {
		title: `1,000 tensors as ${format} on ${ranks} ranks (narrow) and ${4 * ranks} (wide), under ulimit -n 256`,
		contenders: {
			inspect: ckptop(['inspect', path.join(wide, format)], inspected),
			'narrow export': exportFrom(narrow),
			'wide export': exportFrom(wide),
		},
		targets: [
			atMost('inspect', 10, results => results.inspect.seconds, 's'),
			memoryWithin(512, 'inspect'),
			linear('narrow export', 'wide export', 4),
		],
	};
}

function expertsRow(format, size) {
	const layers = scaled(20, size);
	const [narrow, wide] = [layers, 4 * layers].map(count => input('experts', count));
	const exportFrom = directory => exportOf(path.join(directory, format), {expect: path.join(directory, 'hf')});
	return {
		title: `Export from ${format} of ${768 * layers} expert tensors (narrow) and ${4 * 768 * layers} (wide)`,
		contenders: {narrow: exportFrom(narrow), wide: exportFrom(wide)},
		targets: [linear('narrow', 'wide', 4)],
	};
}

function scaled(count, size) {
	return Math.ceil(count * Math.min(1, size / fullSize));
}

function twin(source) {
	const directory = `${source}-twin`;
	fs.rmSync(directory, {recursive: true, force: true});
	fs.mkdirSync(directory);
	for (const file of filesOf(source)) {
		fs.linkSync(file, path.join(directory, path.basename(file)));
	}

	return directory;
}
