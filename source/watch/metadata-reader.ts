import * as v from 'valibot';
import {type Child, runChild} from '../jobs/child.js';
import {type SaveMetadata, saveMetadataSchema} from '../runs/save.js';
import type {WatchedSave} from './watched-save.js';

/** What `list --facts-of` reports for each path. */
const reportSchema = v.object({path: v.string(), metadata: saveMetadataSchema});

export type MetadataReport = v.InferOutput<typeof reportSchema>;

/** Reads the metadata of saves in a child process, since that of a wide checkpoint can take hundreds of megabytes. */
export class MetadataReader {
	private child: Child | undefined;
	private readonly isUrgent: boolean;
	private readonly onRead: () => void;

	constructor({isUrgent, onRead}: {isUrgent: boolean; onRead: () => void}) {
		this.isUrgent = isUrgent;
		this.onRead = onRead;
	}

	get isBusy(): boolean {
		return this.child !== undefined;
	}

	async read(batch: WatchedSave[]): Promise<void> {
		const pending = new Map(batch.map(watched => [watched.save.path, {watched, stamp: watched.stamp}]));
		const deliver = async (path: string, metadata: SaveMetadata): Promise<void> => {
			const {watched, stamp} = pending.get(path)!;
			pending.delete(path);
			await watched.setMetadata(stamp, metadata);
			watched.isBeingRead = false;
			this.onRead();
		};

		for (const watched of batch) {
			watched.isBeingRead = true;
		}

		const deliveries: Array<Promise<void>> = [];
		this.child = runChild(['list', '--facts-of', ...pending.keys()], {
			isUrgent: this.isUrgent,
			onMessage(message) {
				const report = message.type === 'result' ? v.safeParse(reportSchema, message.value) : undefined;
				if (report?.success) {
					deliveries.push(deliver(report.output.path, report.output.metadata));
				}
			},
		});
		const {error = 'Its metadata could not be read.'} = await this.child.outcome;

		// If the child crashed, the save that it was reading gets the error, and the rest go in the next batch.
		const [failed] = pending.keys();
		if (failed !== undefined) {
			deliveries.push(deliver(failed, {sources: [], error}));
		}

		await Promise.all(deliveries);
		for (const {watched} of pending.values()) {
			watched.isBeingRead = false;
		}

		this.child = undefined;
	}

	async stop(): Promise<void> {
		this.child?.cancel();
		await this.child?.outcome;
	}
}
