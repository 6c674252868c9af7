import {createHash} from 'node:crypto';
import fs from 'node:fs/promises';
import path from 'node:path';
import {setTimeout} from 'node:timers/promises';
import {Model, config} from './model.js';
import {optimizerFile, weightsFile} from './rank-files.js';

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
		const optimizerFiles: Record<string, unknown> = {};
		this.model.train();
		await fs.mkdir(directory, {recursive: true});
		for (let rank = 0; rank < worldSize; rank++) {
			if (mishap === 'crash' && rank === worldSize - 1) {
				return directory;
			}

			const name = `weights_rank${rank}.safetensors`;
			const bytes = weightsFile(this.model.weights, rank, worldSize);
			if (mishap === 'NaN' && rank === 1) {
				bytes.writeFloatLE(Number.NaN, bytes.length - 4096);
			}

			files[name] = entryOf(bytes, rank);
			if (mishap === 'flipped bit' && rank === 2) {
				bytes.writeUInt8(bytes.at(-4096)! ^ 1, bytes.length - 4096);
			}

			await fs.writeFile(path.join(directory, name), bytes);
			const moments = optimizerFile(this.model.weights, rank, worldSize);
			optimizerFiles[`optimizer_rank${rank}.pt`] = entryOf(moments, rank);
			await fs.writeFile(path.join(directory, `optimizer_rank${rank}.pt`), moments);
			await afterRank?.();
		}

		const tensors = Object.fromEntries(this.model.weights.map(({name, shape}) => [name, {dtype: 'F32', shape, placement: 'rows'}]));
		const manifest = {
			format: 'sharded', version: 1, step, world_size: worldSize, tensors, files, optimizer_files: optimizerFiles, export: {family: 'llama'}, metrics: {loss: this.model.lossAt(step)},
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

const entryOf = (bytes: Uint8Array, rank: number): unknown => ({rank, bytes: bytes.length, sha256: createHash('sha256').update(bytes).digest('hex')});
