// A conversion to a bucket that goes on where it stopped. It needs no journal: it computes every part again, and
// uploads those that the bucket does not have. A staging directory on this host, with no output in it, is its record.
import {formatSize} from '../core/text.js';
import {tolerate} from '../core/tolerate.js';
import {isInterrupted} from '../engine/control.js';
import type {Plan} from '../engine/plan.js';
import {
	type Staging, createStaging, markAsKept, recoverStagings, takeOverStaging,
} from '../storage/local/staging.js';
import {beginInBucket} from '../storage/s3/transaction.js';
import {type BucketTarget, type Write, commitToBucket} from './bucket.js';
import {tryCleanUp} from './clean-up.js';
import {type WorkOrder, inputVersionsOf, recordOf, sayWhatIsKept, writeProgress} from './continuing.js';
import {bucketSettings} from './kept-work.js';

const recordMilliseconds = 2000;

/** `work.home` is on this host. Returns what to tell users, and the bytes that were not uploaded again. */
export async function uploadContinuing(
	plan: Plan,
	work: WorkOrder & BucketTarget,
	write: Write,
): Promise<{notes: string[]; keptBytes: number}> {
	const {home, destination, shape, kept, signal, onNote, onKeep} = work;
	const inputs = inputVersionsOf(plan);
	let record: Staging | undefined;
	let marking: Promise<unknown> | undefined;
	let tally = {stored: 0, reused: 0};
	let isKept = false;

	// In the other order, a kill could leave uploads kept that `status` and the weekly expiry never find.
	const markOnceNoted = async ({path}: Staging, text: string): Promise<void> => {
		await onKeep?.(home);
		await markAsKept(path, text);
	};

	const begin: BucketTarget['begin'] = async (place, files) => {
		const transaction = await beginInBucket(place, files, {reusesParts: kept !== undefined});
		record = kept && tolerate(() => takeOverStaging(kept.path, destination));
		tally = transaction.tally();
		if (tally.stored > 0) {
			onNote?.(`Continuing from kept work (${formatSize(tally.stored)} uploaded). The input is read again.`);
		}

		// The work goes ahead even if no record can be written. It is then not kept.
		const updateRecord = (): void => tolerate(() => {
			tally = transaction.tally();
			if (!record && tally.stored > 0) {
				recoverStagings(home, destination);
				record = createStaging(home, destination);
				const bucket = {isFile: shape === 'file', settings: bucketSettings()};
				marking = markOnceNoted(record, recordOf(plan, work, {inputs, bucket})).catch(() => undefined);
			}

			if (record) {
				writeProgress(record.path, tally.stored);
			}
		});

		const timer = setInterval(updateRecord, recordMilliseconds);
		let isWriting = true;
		return {
			path: transaction.path,
			async commit(placements) {
				isWriting = false;
				clearInterval(timer);
				await marking;
				// Objects appear from here on, and after a kill the next writer must remove them.
				record?.discard();
				record = undefined;
				tally = transaction.tally();
				await transaction.commit(placements);
			},
			discard() {
				clearInterval(timer);
				if (isWriting && isInterrupted(signal)) {
					updateRecord();
					isKept = record !== undefined;
				}

				(isKept ? transaction.keep : transaction.discard)();
			},
		};
	};

	try {
		const target = {destination, shape, signal, begin, sparesUploads: kept !== undefined};
		return {notes: await commitToBucket(target, plan.outputs, write), keptBytes: tally.reused};
	} catch (error) {
		if (isKept) {
			sayWhatIsKept(error, tally.stored, plan);
		}

		throw error;
	} finally {
		await marking;
		tryCleanUp(() => (isKept ? record?.keep : record?.discard)?.());
	}
}
