import {Buffer} from 'node:buffer';
import {createHash} from 'node:crypto';
import fs from 'node:fs/promises';
import path from 'node:path';
import {setTimeout} from 'node:timers/promises';
import {share, wholeBox} from '../../checkpoint/box.js';
import {layOutSafetensors} from '../../codecs/safetensors.js';
import {Model, type Weight, config} from './model.js';

type Mishap = 'flipped bit' | 'NaN' | 'crash';

const worldSize = 4;
const stepsPerSave = 100;
const savesKept = 14;
const earlierSaves = 6;
const milliseconds = {perRank: 350, betweenSaves: 4600};
// By the save's number within each round of twelve.
const mishaps: Record<number, Mishap> = {5: 'flipped bit', 8: 'NaN', 10: 'crash'};

/** A simulated run that writes real `sharded` checkpoints, and has the accidents that real runs have. */
export class DemoTrainer {
	private readonly model = new Model();
	private readonly root: string;
	private count = 0;

	constructor(root: string) {
		this.root = root;
	}

	/* eslint-disable no-await-in-loop -- A trainer does one thing after another. */

	/** Writes the saves of a run that began a while ago. */
	async begin(): Promise<void> {
		const interval = milliseconds.betweenSaves + (worldSize * milliseconds.perRank);
		while (this.count < earlierSaves) {
			const directory = await this.save();
			const time = new Date(Date.now() - ((earlierSaves - this.count) * interval));
			const names = await fs.readdir(directory);
			await Promise.all(names.map(async name => fs.utimes(path.join(directory, name), time, time)));
		}
	}

	/** Saves every few seconds until aborted. */
	async run(signal: AbortSignal): Promise<void> {
		try {
			for (let wait = milliseconds.betweenSaves / 2; ; wait = milliseconds.betweenSaves) {
				await setTimeout(wait, undefined, {signal});
				await this.save(async () => setTimeout(milliseconds.perRank, undefined, {signal}));
				await fs.rm(this.directoryOf(this.count - savesKept), {recursive: true, force: true});
			}
		} catch (error) {
			if (!signal.aborted) {
				throw error;
			}
		}
	}

	private async save(afterRank?: () => Promise<void>): Promise<string> {
		const directory = this.directoryOf(++this.count);
		const step = this.count * stepsPerSave;
		const mishap = mishaps[this.count % 12];
		const files: Record<string, unknown> = {};
		this.model.train();
		await fs.mkdir(directory, {recursive: true});
		for (let rank = 0; rank < worldSize; rank++) {
			if (mishap === 'crash' && rank === worldSize - 1) {
				return directory;
			}

			const name = `weights_rank${rank}.safetensors`;
			const bytes = rankFile(this.model.weights, rank);
			if (mishap === 'NaN' && rank === 1) {
				bytes.writeFloatLE(Number.NaN, bytes.length - 4096);
			}

			files[name] = {rank, bytes: bytes.length, sha256: createHash('sha256').update(bytes).digest('hex')};
			if (mishap === 'flipped bit' && rank === 2) {
				bytes.writeUInt8(bytes.at(-4096)! ^ 1, bytes.length - 4096);
			}

			await fs.writeFile(path.join(directory, name), bytes);
			await afterRank?.();
		}

		const tensors = Object.fromEntries(this.model.weights.map(({name, shape}) => [name, {dtype: 'F32', shape, placement: 'rows'}]));
		const manifest = {
			format: 'sharded', version: 1, step, world_size: worldSize, tensors, files, export: {family: 'llama'}, metrics: {loss: this.model.lossAt(step)},
		};
		await fs.writeFile(path.join(directory, 'config.json'), JSON.stringify(config, undefined, 2));
		await fs.writeFile(path.join(directory, 'manifest.tmp'), JSON.stringify(manifest));
		await fs.rename(path.join(directory, 'manifest.tmp'), path.join(directory, 'manifest.json'));
		return directory;
	}

	/* eslint-enable no-await-in-loop */

	private directoryOf(count: number): string {
		return path.join(this.root, `micro_${count * stepsPerSave}`);
	}
}

function rankFile(weights: Weight[], rank: number): Buffer {
	const slices = weights.map(({name, shape, values}) => {
		const {start, size} = share(wholeBox(shape), 0, rank, worldSize);
		const row = values.length / shape[0]!;
		return {
			name, dtype: 'F32' as const, shape: size, bytes: new Uint8Array(values.buffer, 4 * row * start[0]!, 4 * row * size[0]!),
		};
	});
	const {header, order} = layOutSafetensors(slices, {format: 'pt'});
	return Buffer.concat([header, ...order.map(slice => slice.bytes)]);
}
