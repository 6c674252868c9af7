import type {Buffer} from 'node:buffer';
import {createHash} from 'node:crypto';
import {setTimeout} from 'node:timers/promises';
import {makeDirectory, namesIn, remove, writeFile} from '../../storage/files.js';
import {rename, setModifiedAt} from '../../storage/local/disk.js';
import {join} from '../../storage/location.js';
import {EventWriter} from './event-writer.js';
import {DemoModel, llamaConfig, serializeOptimizer, serializeWeights} from './model.js';

type Fault = 'flipped bit' | 'NaN' | 'crash';
type FileEntry = {rank: number; bytes: number; sha256: string};

const worldSize = 4;
const stepsPerSave = 100;
const stepsPerLog = 10;
const savesKept = 14;
const earlierSaves = 6;
const milliseconds = {perRank: 350, betweenSaves: 4600};
const saveInterval = milliseconds.betweenSaves + (worldSize * milliseconds.perRank);
const logsPerSave = stepsPerSave / stepsPerLog;
/** By the save's number within each round. */
const faults: Record<number, Fault> = {5: 'flipped bit', 8: 'NaN', 10: 'crash'};
/** The steps within each round at which the loss spikes. */
const spike = {first: 1120, last: 1140};
const savesPerRound = 12;
/** Where in a file a fault is put, counted back from its end. */
const faultOffset = 4096;

/** A simulated run that writes real `sharded` checkpoints and TensorBoard events, with the faults of real runs. */
export class DemoTrainer {
	private readonly model = new DemoModel();
	private readonly root: string;
	private readonly log: EventWriter;
	private saveCount = 0;
	private step = 0;
	private loss = 0;

	constructor(root: string) {
		this.root = root;
		this.log = new EventWriter(join(root, 'tb'), Date.now() - (earlierSaves * saveInterval));
	}

	/* eslint-disable no-await-in-loop -- A trainer does one thing after another. */

	/** Writes the saves of a run that began a while ago. */
	async begin(): Promise<void> {
		const start = Date.now() - (earlierSaves * saveInterval);
		const timeOf = (step: number): number => start + (step * saveInterval / stepsPerSave);
		while (this.saveCount < earlierSaves) {
			for (let count = 0; count < logsPerSave; count++) {
				this.train(timeOf(this.step + stepsPerLog));
			}

			const directory = await this.save();
			for (const name of namesIn(directory)) {
				setModifiedAt(join(directory, name), timeOf(this.step));
			}
		}
	}

	/** Logs twice a second and saves every few seconds, until aborted. */
	async run(signal: AbortSignal): Promise<void> {
		try {
			for (let wait = milliseconds.betweenSaves / 2; ; wait = milliseconds.betweenSaves) {
				for (let count = 0; count < logsPerSave; count++) {
					await setTimeout(wait / logsPerSave, undefined, {signal});
					this.train(Date.now());
				}

				await this.save(async () => setTimeout(milliseconds.perRank, undefined, {signal}));
				remove(this.directoryOf(this.saveCount - savesKept));
			}
		} catch (error) {
			if (!signal.aborted) {
				throw error;
			}
		}
	}

	private async save(afterRank?: () => Promise<void>): Promise<string> {
		const directory = this.directoryOf(++this.saveCount);
		const fault = faults[this.saveCount % savesPerRound];
		const files: Record<string, FileEntry> = {};
		const optimizerFiles: Record<string, FileEntry> = {};
		this.model.train();
		makeDirectory(directory);
		for (let rank = 0; rank < worldSize; rank++) {
			if (fault === 'crash' && rank === worldSize - 1) {
				return directory;
			}

			const weights = serializeWeights(this.model.weights, rank, worldSize);
			if (fault === 'NaN' && rank === 1) {
				weights.writeFloatLE(Number.NaN, weights.length - faultOffset);
			}

			files[`weights_rank${rank}.safetensors`] = entryOf(weights, rank);
			// The bit flips after the checksum was taken, as it would on a bad disk.
			if (fault === 'flipped bit' && rank === 2) {
				weights[weights.length - faultOffset]! ^= 1;
			}

			const optimizer = serializeOptimizer(this.model.weights, rank, worldSize);
			optimizerFiles[`optimizer_rank${rank}.pt`] = entryOf(optimizer, rank);
			writeFile(join(directory, `weights_rank${rank}.safetensors`), weights);
			writeFile(join(directory, `optimizer_rank${rank}.pt`), optimizer);
			await afterRank?.();
		}

		this.finishSave(directory, {files, optimizer_files: optimizerFiles});
		return directory;
	}

	/* eslint-enable no-await-in-loop */

	/** Goes on to the next step that is logged. */
	private train(time: number): void {
		this.step += stepsPerLog;
		const {step, model} = this;
		const place = step % (savesPerRound * stepsPerSave);
		const excess = place >= spike.first && place <= spike.last ? 1 - ((place - spike.first) / 30) : 0;
		this.loss = model.lossAt(step) + (2.5 * excess);
		this.log.addScalars(step, {
			loss: this.loss,
			grad_norm: (1 + (0.4 * model.noise())) * (1 + (9 * excess)),
			learning_rate: 3e-4 * Math.min(step / 100, Math.sqrt(100 / step)),
		}, time);
	}

	private finishSave(directory: string, fileLists: Record<string, Record<string, FileEntry>>): void {
		const {step, loss} = this;
		const {weights} = this.model;
		const tensors = weights.map(({name, shape}) => [name, {dtype: 'F32', shape, placement: 'rows'}] as const);
		const manifest = {
			format: 'sharded',
			version: 1,
			step,
			world_size: worldSize,
			tensors: Object.fromEntries(tensors),
			...fileLists,
			export: {family: 'llama'},
			metrics: {loss, eval_loss: loss + 0.08},
		};
		writeFile(join(directory, 'config.json'), JSON.stringify(llamaConfig, undefined, 2));
		writeFile(join(directory, 'manifest.tmp'), JSON.stringify(manifest));
		rename(join(directory, 'manifest.tmp'), join(directory, 'manifest.json'));
	}

	private directoryOf(saveNumber: number): string {
		return join(this.root, `micro_${saveNumber * stepsPerSave}`);
	}
}

function entryOf(bytes: Buffer, rank: number): FileEntry {
	return {rank, bytes: bytes.length, sha256: createHash('sha256').update(bytes).digest('hex')};
}
