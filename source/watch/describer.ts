import {type Child, runChild} from '../jobs/child.js';
import type {SaveMetadata, Save} from '../runs/save.js';

/** What `list --facts-of` says of each path. */
export type DescribedSave = {path: string; metadata: SaveMetadata};

/** Reads saves' metadata in a child, one batch at a time. */
export class Describer<Subject extends Save> {
	/** The saves in the batch that is being read. */
	readonly pending = new Set<Subject>();
	private child: Child | undefined;
	private readonly isUrgent: boolean;
	private readonly onFacts: (save: Subject, stamp: string | undefined, metadata: SaveMetadata) => void;

	constructor(isUrgent: boolean, onFacts: Describer<Subject>['onFacts']) {
		this.isUrgent = isUrgent;
		this.onFacts = onFacts;
	}

	get isBusy(): boolean {
		return this.child !== undefined;
	}

	async describe(saves: Subject[]): Promise<void> {
		const asked = new Map(saves.map(save => [save.path, {save, stamp: save.fileSummary?.stamp}]));
		const answer = ({path, metadata}: DescribedSave): void => {
			const {save, stamp} = asked.get(path)!;
			this.pending.delete(save);
			this.onFacts(save, stamp, metadata);
		};

		for (const save of saves) {
			this.pending.add(save);
		}

		this.child = runChild(['list', '--facts-of', ...asked.keys()], {
			isUrgent: this.isUrgent,
			onMessage(message) {
				if (message.type === 'result') {
					answer(message.value as DescribedSave);
				}
			},
		});
		const {error = 'Its metadata could not be read.'} = await this.child.outcome;
		// The one that it died on takes the blame, and the rest go in the next batch.
		const [culprit] = this.pending;
		if (culprit) {
			answer({path: culprit.path, metadata: {sources: [], error}});
		}

		this.pending.clear();
		this.child = undefined;
	}

	async stop(): Promise<void> {
		this.child?.cancel();
		await this.child?.outcome;
	}
}
