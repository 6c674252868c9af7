// A verification that also takes a digest of each file that has no checksum of its own.
import {type FileTable, type StoredFile, regionAt} from '../../core/file-table.js';
import type {Control} from '../../engine/control.js';
import {type FileDigest, FileDigests} from '../../engine/file-digests.js';
import {runPlan} from '../../engine/run.js';
import {takeInventory} from '../../saves/inventory.js';
import {locateCheckpoint} from '../../saves/open.js';
import {saveAround} from '../../saves/save.js';
import {describeFile} from '../../storage/files.js';
import {type Verdict, type VerifyOptions, verifyCheckpoint} from './verify.js';

export type SaveDigests = {save: string; files: FileDigest[]};

/** There are no digests if no tensor was read, as in a quick check or a save whose structure is damaged. */
export async function verifyWithDigests(
	source: string,
	options: VerifyOptions,
	control: Control,
): Promise<{verdict: Verdict; digests?: SaveDigests}> {
	const {key, run = runPlan} = options;
	let digests: SaveDigests | undefined;
	const verdict = await verifyCheckpoint(source, {
		...options,
		async run(plan, _, runOptions) {
			const save = saveAround(locateCheckpoint(source, key)?.path ?? source, source);
			const taken = new FileDigests(plan, filesWithoutChecksums(save, plan.checkedWhole));
			await run(taken.plan, control, {
				...runOptions,
				onFinding(finding) {
					taken.add(finding);
					if (finding.kind !== 'scan' || finding.measurement < plan.measurements.length) {
						runOptions.onFinding?.(finding);
					}
				},
			});
			digests = {save, files: taken.results()};
		},
	}, control);
	return {verdict, digests};
}

/** Files with no role are left out, since a trainer's directory may hold logs, datasets and other saves. */
function filesWithoutChecksums(save: string, fileTables: FileTable[]): StoredFile[] {
	const checksummed = new Set<string>();
	const plain = new Set<string>();
	for (const fileTable of fileTables) {
		for (let index = 0; index < fileTable.regionCount; index++) {
			const {file, kind, length} = regionAt(fileTable, index);
			if (length > 0) {
				(kind === 'plain' ? plain : checksummed).add(fileTable.files[file]!.path);
			}
		}
	}

	const opened = new Map(fileTables.flatMap(({files}) => files).map(file => [file.path, file]));
	const own = takeInventory(save)?.files.filter(({role}) => role !== 'stranger').map(({path}) => path) ?? [];
	return [...new Set([...opened.keys(), ...own.toSorted()])]
		.filter(path => plain.has(path) || !checksummed.has(path))
		.flatMap(path => opened.get(path) ?? describeFile(path) ?? []);
}
