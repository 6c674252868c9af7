// A private copy of one checkpoint of any format. Most are fixtures. Those of boostr and forge, whose writers are not
// in Python, are made here.
import {Buffer} from 'node:buffer';
import fs from 'node:fs';
import path from 'node:path';
import {described, f32, safetensors} from '../../helpers/safetensors.js';
import {copyOfFixture, sha256} from '../../helpers/scratch.js';
import {makeTree, writeTree} from '../../helpers/tree.js';

/** One of each layout that has a reader of its own. */
export const sampleNames = [
	'sharded',
	'hf-index',
	'hf-bin',
	'hf-trainer',
	'torch-wrapped',
	'torch-legacy',
	'torch-no-crc',
	'dcp-2d',
	'dcp-accelerate',
	'dcp-safetensors',
	'dtensor-hsdp',
	'dtensor-ws1',
	'deepspeed-zero1',
	'deepspeed-zero3',
	'energon-megatron',
	'boostr',
	'forge',
];

const makers = {
	boostr() {
		const norm = f32([2], [1, 2]);
		const slices = [f32([2, 2], [1, 2, 4, 5]), f32([2, 1], [3, 6])];
		const ranks = slices.flatMap((slice, rank) => [
			[`rank_${rank}/model.safetensors`, safetensors({norm, up: slice})],
			[`rank_${rank}/optimizer.safetensors`, safetensors({'up.m': slice, 'up.v': slice})],
			[`rank_${rank}/training_state.json`, JSON.stringify({version: 1, step: 7, metadata: {loss: '2.5'}})],
		]);
		const meta = {
			version: 1, world_size: 2, strategy: 'TensorParallel', split_dims: {up: 1},
		};
		return {
			files: {'sharding_meta.json': JSON.stringify(meta), ...Object.fromEntries(ranks)},
			evidence: 'structure',
			weights: described({norm, up: f32([2, 3], [1, 2, 3, 4, 5, 6])}),
		};
	},
	forge() {
		const weights = {embed: f32([2, 3], [1, 2, 3, 4, 5, 6]), norm: f32([2], [7, 8])};
		const data = Buffer.concat([weights.embed.data, weights.norm.data]);
		const shard = `shards/${sha256(data)}.bin`;
		const entry = ({shape, data: {length}}, offset) => ({
			dtype: 'f32', shape, shard, offset, nbytes: length,
		});
		const manifest = {
			self: 'manifest-000001.json',
			parent: '',
			step: 5,
			config: {model: {name: 'tiny', n_layers: 1}},
			tensors: {embed: entry(weights.embed, 0), norm: entry(weights.norm, 24)},
		};
		const files = {'manifest-latest.json': JSON.stringify(manifest), [shard]: data};
		return {files, evidence: 'sha256', weights: described(weights)};
	},
};

/** As `copyOfFixture` returns it. */
export function sample(t, name) {
	if (!makers[name]) {
		return copyOfFixture(t, name);
	}

	const {files, ...expected} = makers[name]();
	const home = makeTree(t, {'out/': ''});
	const root = path.join(home, 'in');
	writeTree(root, files);
	return {
		...expected, name, home, root, source: root, out: path.join(home, 'out', 'result'),
	};
}

/** The files at or below a path. */
export function filesOf(source) {
	const names = fs.statSync(source).isFile() ? [''] : fs.readdirSync(source, {recursive: true});
	return names.map(name => path.join(source, name)).filter(file => fs.statSync(file).isFile()).toSorted();
}

export function editJson(file, edit) {
	const json = JSON.parse(fs.readFileSync(file, 'utf8'));
	edit(json);
	fs.writeFileSync(file, JSON.stringify(json));
}

/** Does `check` while a file holds `content`. */
export async function withContent(file, content, check) {
	const original = fs.readFileSync(file);
	fs.writeFileSync(file, content);
	try {
		return await check();
	} finally {
		fs.writeFileSync(file, original);
	}
}
