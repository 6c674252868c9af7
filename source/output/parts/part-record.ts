import v8 from 'node:v8';
import type {PendingUpload} from '../bucket.js';
import type {Finding} from '../../engine/steps.js';

/**
What a part that is done leaves for the finishing step. A wide checkpoint gives a finding for each piece, so they stay
serialised in batches: as objects they would take several times the memory.
*/
export type PartRecord = {
	batches: Uint8Array[];
	peakRssKb: number;
	/** For a destination in a bucket: the part's files, as uploads that the finishing step completes. */
	uploads?: PendingUpload[];
};

const batchLength = 1024;

export function createPacker(): {add: (finding: Finding) => void; close: () => PartRecord['batches']} {
	const batches: Uint8Array[] = [];
	const open: Finding[] = [];
	return {
		add(finding) {
			if (open.push(finding) === batchLength) {
				batches.push(v8.serialize(open.splice(0)));
			}
		},
		close: () => [...batches, v8.serialize(open)],
	};
}

export function * findingsIn({batches}: PartRecord): Generator<Finding> {
	for (const batch of batches) {
		yield * v8.deserialize(batch) as Finding[];
	}
}
