import path from 'node:path';
import process from 'node:process';
import {atMost, fasterThan, memoryWithin, timeWithin} from './targets.js';
import {ckptop, copyOf, exportOf, filesOf, input, output, peer, shell, withMergekit} from './workshop.js';

const lean = memoryWithin(96);
const gathered = size => ({expect: input('hf', size, 0)});

// Sorted by name, the large optimizer files come first, which keeps both processes busy.
const hashEach = String.raw`printf '%s\0' "$@" | xargs -0 -P 2 -n 1 openssl dgst -sha256`;
const hashes = source => shell(hashEach, filesOf(source), [source]);

const smallCheckpoint = path.join(import.meta.dirname, '../fixtures/dcp-fsdp2/step_2');

export const speedRows = {
	export: size => ({
		title: 'Export from DCP, CRCs checked',
		contenders: {
			ckptop: exportOf(input('dcp-rows', size), gathered(size)),
			cp: copyOf(input('dcp-rows', size)),
			accelerate: peer('accelerate_merge', [input('dcp-rows', size)], gathered(size)),
			'torch consolidation': peer('torch_consolidate', [input('dcp-safetensors', size)], gathered(size)),
		},
		targets: [
			timeWithin(1, 'ckptop', 'cp'),
			fasterThan(4, 'accelerate'),
			fasterThan(4, 'torch consolidation'),
			lean,
		],
	}),

	'export-no-verify': size => ({
		title: 'Export from DCP with --no-verify',
		contenders: {
			ckptop: exportOf(input('dcp-rows', size), gathered(size), '--no-verify'),
			cp: copyOf(input('dcp-rows', size)),
		},
		targets: [timeWithin(1.1, 'ckptop', 'cp'), lean],
	}),

	'export-columns': size => ({
		title: 'Export of column shards',
		contenders: {
			ckptop: exportOf(input('dcp-columns', size), gathered(size)),
			'row shards': exportOf(input('dcp-rows', size), gathered(size)),
		},
		targets: [timeWithin(1.5, 'ckptop', 'row shards'), lean],
	}),

	'export-sharded'(size) {
		const source = input('sharded-weights', size);
		const ratio = ({ckptop, openssl, cp}) => ckptop.seconds / Math.max(openssl.seconds, cp.seconds);
		return {
			title: 'Export of sharded, SHA-256 checked',
			contenders: {ckptop: exportOf(source, gathered(size)), openssl: hashes(source), cp: copyOf(source)},
			targets: [atMost('ckptop / the slower of openssl and cp', 1.15, ratio), lean],
		};
	},

	'export-zero3': size => ({
		title: 'Export from ZeRO-3 (the size counts its fp32 masters)',
		contenders: {
			zero_to_fp32: peer('zero_to_fp32', [input('zero3', size)], {isReference: true}),
			ckptop: exportOf(input('zero3', size), {expect: 'reference'}, '--raw'),
		},
		targets: [fasterThan(4, 'zero_to_fp32'), lean],
	}),

	'export-cold': size => ({
		title: 'Export from DCP, with a cold page cache',
		contenders: {
			ckptop: exportOf(input('dcp-rows', size), {...gathered(size), cold: true}),
			cp: copyOf(input('dcp-rows', size), {cold: true}),
		},
		targets: [timeWithin(1.3, 'ckptop', 'cp'), lean],
	}),

	verify(size) {
		const source = input('sharded-adamw', size);
		return {
			title: 'Verify sharded with AdamW state, NaN scan and norms included',
			contenders: {
				ckptop: ckptop(['verify', source], {reads: [source], prints: /"evidence": ?"sha256"/}),
				openssl: hashes(source),
			},
			targets: [timeWithin(1.15, 'ckptop', 'openssl'), lean],
		};
	},

	reshard(size) {
		const source = input('sharded-adamw', size);
		const ratio = ({ckptop, openssl, cp}) => ckptop.seconds / ((2 * openssl.seconds) + cp.seconds);
		return {
			title: 'Reshard 4 → 3 with AdamW state, hashed in and out',
			contenders: {
				ckptop: ckptop(['reshard', source, output, '--world-size', '3'], {reads: [source], expect: source}),
				openssl: hashes(source),
				cp: copyOf(source),
			},
			targets: [atMost('ckptop / (2 openssl + cp)', 1.3, ratio), lean],
		};
	},

	average(size) {
		const sources = [0, 1, 2, 3].map(seed => input('hf', size, seed));
		const words = ['average', '--checkpoints', ...sources, '--output', output];
		const ratio = ({ckptop, cat, cp}) => ckptop.seconds / (cat.seconds + cp.seconds);
		return {
			title: 'Average of 4 bf16 hf checkpoints',
			contenders: {
				'torch script': peer('torch_average', sources, {isReference: true}),
				mergekit: peer('mergekit_linear', sources, {expect: 'reference', close: true, ...withMergekit()}),
				ckptop: ckptop(words, {reads: sources, expect: 'reference'}),
				cat: shell('cat "$@" > /dev/null', sources.flatMap(source => filesOf(source)), sources),
				cp: copyOf(sources[0]),
			},
			targets: [
				atMost('ckptop / (cat + cp)', 1.5, ratio),
				fasterThan(8, 'torch script'),
				fasterThan(3, 'mergekit'),
				lean,
			],
		};
	},

	inspect: () => ({
		title: 'Inspect a small checkpoint',
		repeats: 5,
		contenders: {
			ckptop: ckptop(['inspect', smallCheckpoint], {prints: /"world_size": ?3/}),
			'node -e 0': {command: [process.execPath, '-e', '0']},
		},
		targets: [timeWithin(1.5, 'ckptop', 'node -e 0'), lean],
	}),
};
