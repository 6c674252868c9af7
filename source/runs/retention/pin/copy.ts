// Copies a save's files into a staging directory, in the cheapest way that leaves them safe from the trainer.
import {FileError, UserError} from '../../../core/errors.js';
import type {Control} from '../../../engine/control.js';
import {copiedOutput, writingPlan} from '../../../engine/plan.js';
import {writeOutputs} from '../../../engine/run.js';
import {diskHeadroom} from '../../../storage/host/disk.js';
import {describeFile, makeDirectory, realPath, syncAll} from '../../../storage/files.js';
import {hardLink, reflink, setModifiedAt} from '../../../storage/local/disk.js';
import {join} from '../../../storage/location.js';
import {formatSize} from '../../../core/text.js';
import type {TreeEntry} from '../tree.js';
import {digestFiles} from './digests.js';

/** An entry of the save, and its name in the pin. */
export type Copy = TreeEntry & {pinnedName: string};

export type CopyMethod = 'reflink' | 'copy' | 'link';

export async function copyInto(
	directory: string,
	copies: Copy[],
	{link}: {link: boolean},
	control: Control,
): Promise<CopyMethod> {
	const targetOf = ({pinnedName}: Copy): string => join(directory, pinnedName);
	const files = copies.filter(({stats}) => stats.kind === 'file');
	const folders = [directory, ...copies.filter(({stats}) => stats.kind === 'directory').map(copy => targetOf(copy))];
	for (const folder of folders) {
		makeDirectory(folder);
	}

	let method: CopyMethod = 'link';
	if (link) {
		for (const file of files) {
			hardLink(realPath(file.path), targetOf(file));
		}
	} else {
		const unshared = files.filter(file => !reflink(file.path, targetOf(file)));
		await copyAndReadBack(directory, unshared, control);
		method = unshared.some(({stats}) => stats.size > 0) ? 'copy' : 'reflink';
		for (const file of files) {
			setModifiedAt(targetOf(file), file.stats.modifiedAt);
		}
	}

	await syncAll([...files.map(file => targetOf(file)), ...folders]);
	return method;
}

async function copyAndReadBack(directory: string, files: Copy[], control: Control): Promise<void> {
	requireRoom(directory, files.reduce((sum, {stats}) => sum + stats.size, 0));
	const names = files.map(({pinnedName}) => pinnedName);
	const outputs = files.map(({pinnedName, path, stats: {size, version}}) =>
		copiedOutput(pinnedName, {path, size, version}));
	const options = {phase: 'pin', directory, hashed: new Set(names)};
	const written = await writeOutputs(writingPlan(outputs, false), control, options);

	const readBack = await digestFiles(names.map(name => describeFile(join(directory, name))!), control);
	const wrong = files.find(({pinnedName}, index) => readBack[index] !== written.get(pinnedName));
	if (wrong) {
		const {path} = wrong;
		throw new FileError('EIO', `The copy of ${path} does not read back as it was written.`, {path});
	}
}

function requireRoom(path: string, needed: number): void {
	const {free, total} = diskHeadroom(path);
	// Some network filesystems report no size at all.
	if (needed > free && total > 0) {
		const amounts = `it needs ${formatSize(needed)}, and ${formatSize(free)} is free`;
		const message = `Not enough disk for the copy: ${amounts}. --link takes no space.`;
		throw new UserError('not-enough-disk', message, {path, needed, free});
	}
}
