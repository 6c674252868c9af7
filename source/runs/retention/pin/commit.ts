// Puts a pin and its record in place, on a disk or in a bucket. The pin appears complete or not at all.
import type {Control} from '../../../engine/control.js';
import {changedError} from '../../../storage/errors.js';
import {refresh} from '../../../storage/files.js';
import {createStaging} from '../../../storage/local/staging.js';
import {join} from '../../../storage/location.js';
import {outputDirectory} from '../../../storage/transaction.js';
import {type Save, hasChanged, lastingName} from '../../save.js';
import {
	type CopyMethod, type MemoryGuards, digestOriginals, stageCopy, uploadCopy,
} from './copy.js';
import {type PinJob, isFree, pinNameOf, recordOf, takenError} from './job.js';
import {removePinRecord, writePinRecord} from './record.js';

export async function pinOnDisk(
	job: PinJob,
	options: {link: boolean; guards: MemoryGuards},
	control: Control,
): Promise<CopyMethod> {
	const {save, kept} = job;
	const staging = createStaging(kept, join(kept, lastingName(save)));
	try {
		const request = {...options, destination: join(kept, job.folder)};
		const {method, digests, placements} = await stageCopy(staging, job.copies, request, control);
		await assertUnchanged(save);
		const names = await writePinRecord(staging.path, recordOf(job, digests, join(staging.path, outputDirectory)));
		assertStillFree(job);
		await staging.commit([...names.map(name => ({staged: name, target: join(kept, name)})), ...placements]);
		return method;
	} finally {
		staging.discard();
	}
}

/** The record is written first too, so that a copy which a kill cuts off is still known to be ours. */
export async function pinInBucket(job: PinJob, control: Control): Promise<CopyMethod> {
	const {save, kept, copies} = job;
	const destination = join(kept, job.folder);
	const digests = await digestOriginals(copies, control);
	assertStillFree(job);
	await writePinRecord(kept, recordOf(job, digests));
	try {
		await uploadCopy(copies, {destination, digests, confirm: async () => assertUnchanged(save)}, control);
	} catch (error) {
		await removePinRecord(kept, pinNameOf(job)).catch(() => undefined);
		throw error;
	}

	await writePinRecord(kept, recordOf(job, digests, destination));
	return 'copy';
}

/** Reading the save may have taken hours. */
function assertStillFree(job: PinJob): void {
	refresh(job.kept);
	if (!isFree(job)) {
		throw takenError(job, 'has appeared since the copy began. Run the command again.');
	}
}

async function assertUnchanged(save: Save): Promise<void> {
	refresh(save.path);
	if (await hasChanged(save)) {
		throw changedError(save.path);
	}
}
