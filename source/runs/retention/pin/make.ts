// Copies a save to its target, so that the pin appears whole or not at all.
import {copyIntoBucket} from '../../../output/bucket.js';
import {copyPermissions} from '../../../output/permissions.js';
import type {Control} from '../../../engine/control.js';
import {hasChanged, lastingName} from '../../save.js';
import {changedError} from '../../../storage/errors.js';
import {refresh} from '../../../storage/files.js';
import {createStaging} from '../../../storage/local/staging.js';
import {isWithin, join, relative} from '../../../storage/location.js';
import {outputDirectory} from '../../../storage/transaction.js';
import {type CopyMethod, copyInto} from './copy.js';
import {recordNameOf} from './records.js';
import {type Target, filesOf, isFree, pathInPin, pinNameOf, takenError, topEntriesOf, writeRecord} from './target.js';

export async function pinOnDisk(target: Target, options: {link: boolean}, control: Control): Promise<CopyMethod> {
	const {save, places: {kept}} = target;
	const staging = createStaging(kept, join(kept, lastingName(save)));
	try {
		const staged = join(staging.path, outputDirectory);
		const method = await copyInto(staged, target.copies, options, control);
		if (await hasChanged(save)) {
			throw changedError(save.path);
		}

		const entries = topEntriesOf(target);
		for (const copy of entries) {
			copyPermissions(join(staged, copy.pinnedName), {original: copy.path, destination: pathInPin(target, copy)});
		}

		await writeRecord(join(staging.path, 'record.json'), target, staged);
		// The copy may have taken hours, and a commit replaces whatever is in its way.
		if (!isFree(target)) {
			throw takenError(target, 'has appeared since the copy began. Run the command again.');
		}

		await staging.commit([
			{staged: 'record.json', target: join(kept, recordNameOf(pinNameOf(target)))},
			...entries.map(copy => ({staged: join(outputDirectory, copy.pinnedName), target: pathInPin(target, copy)})),
		]);
		return method;
	} finally {
		staging.discard();
	}
}

/** A bucket makes one entry appear at a time, so the save's own comes after its companions, and the record last. */
export async function pinInBucket(target: Target, control: Control): Promise<CopyMethod> {
	const {save, places: {kept}, folder} = target;
	for (const top of topEntriesOf(target)) {
		const shape = top.stats.kind === 'file' ? 'file' : 'directory';
		const files = filesOf(target.copies).filter(({path}) => isWithin(path, top.path)).map(({path, stats}) => ({
			name: relative(top.path, path) || top.pinnedName,
			from: {path, size: stats.size, version: stats.version},
		}));
		// eslint-disable-next-line no-await-in-loop -- The order is the point.
		await copyIntoBucket({destination: pathInPin(target, top), shape, files}, control);
	}

	refresh(kept, save.path);
	if (await hasChanged(save)) {
		throw changedError(save.path);
	}

	await writeRecord(join(kept, recordNameOf(pinNameOf(target))), target, join(kept, folder));
	return 'copy';
}
