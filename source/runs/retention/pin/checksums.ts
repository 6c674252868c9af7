// Proves by SHA-256 that a pin still holds the bytes that were pinned.
import {type Problem, worstFirst} from '../../../core/errors.js';
import {grouped, listSome} from '../../../core/text.js';
import type {Control} from '../../../engine/control.js';
import {tensorOfFile} from '../../../engine/plan.js';
import type {Verdict} from '../../../models/examine/verify.js';
import {type PinnedFile, type RecordedPin, findPinAt, hasChecksums} from '../../../output/pin-records.js';
import {enclosingSave, parseSaveName} from '../../../saves/names.js';
import {changedError} from '../../../storage/errors.js';
import {describeFile, isStray, realPath, refresh, statOf} from '../../../storage/files.js';
import {basename, dirname, isWithin, join, relative} from '../../../storage/location.js';
import {walkTree} from '../tree.js';

export async function sha256Of(paths: string[], control: Control): Promise<string[]> {
	const {digestsOf} = await import('../../../models/examine/inspect.js');
	const files = paths.map(path => {
		const file = describeFile(path);
		if (!file) {
			throw changedError(path);
		}

		return tensorOfFile(file);
	});
	return digestsOf(files, control);
}

/** How a pin differs from its record, worst first. With `quick`, or with no checksums, it compares only sizes. */
export async function findPinDamage(
	{kept, record}: RecordedPin,
	{quick = false}: {quick?: boolean},
	control: Control,
): Promise<Problem[]> {
	refresh(...new Set(record.files.map(({name}) => join(kept, name.split('/')[0]!))));
	const problems: Problem[] = [];
	const report = ({name}: PinnedFile, status: Problem['status'], statement: string): void => {
		const label = name.startsWith(`${record.pin}/`) ? relative(record.pin, name) : basename(name);
		problems.push({status, file: join(kept, name), message: `${label} ${statement}`});
	};

	const toRead = [];
	for (const file of record.files) {
		const size = describeFile(join(kept, file.name))?.size;
		if (size === undefined) {
			report(file, 'incomplete', 'was pinned, but is missing.');
		} else if (size !== file.size) {
			const statement = `is ${grouped(size)} bytes, but was ${grouped(file.size)} when it was pinned.`;
			report(file, size < file.size ? 'incomplete' : 'corrupt', statement);
		} else if (!quick && file.sha256 !== undefined) {
			toRead.push(file);
		}
	}

	const digests = await sha256Of(toRead.map(({name}) => join(kept, name)), control);
	for (const file of toRead.filter(({sha256}, index) => digests[index] !== sha256)) {
		report(file, 'corrupt', 'has changed since it was pinned: its SHA-256 is not the recorded one.');
	}

	return worstFirst(problems);
}

/** Adds what its record shows to the verdict on `source`, if that is a pin or a part of one. */
export async function withPinChecked(
	source: string,
	verdict: Verdict,
	options: {quick?: boolean},
	control: Control,
): Promise<Verdict> {
	const pin = findPinWith(realPath(verdict.path), realPath(source));
	if (!pin) {
		return verdict;
	}

	const {kept, record} = pin;
	const damage = await findPinDamage(pin, options, control);
	const recorded = new Set(record.files.map(({name}) => name));
	const added = [...walkTree(kept, record.pin, {followsLinks: false})]
		.filter(({name, stats}) => stats.kind !== 'directory' && !recorded.has(name) && !isStray(basename(name)))
		.map(({name}) => relative(record.pin, name));
	const warning = `These were added to the pin, and have no checksum: ${listSome(added)}.`;
	const checked = added.length > 0 ? {...verdict, warnings: [...verdict.warnings, warning]} : verdict;
	if (damage.length === 0) {
		const isProved = !options.quick && hasChecksums(record) && added.length === 0;
		return isProved ? {...checked, evidence: 'sha256', unchecked: []} : checked;
	}

	const base = describeFile(verdict.path) ? dirname(verdict.path) : verdict.path;
	const problems = damage.map(({file, message}) =>
		({file: relative(realPath(base), file!), tensor: null, message, rank: null}));
	const status = verdict.status === 'incomplete' ? verdict.status : damage[0]!.status;
	return {...checked, status, resumable: false, problems: [...problems, ...verdict.problems]};
}

/** The recorded pin that has the checkpoint at `model` among its files. `source` is the path that led there. */
function findPinWith(model: string, source: string): RecordedPin | undefined {
	const save = enclosingSave(model);
	const isInFolder = parseSaveName(basename(save)).number === undefined;
	for (const path of new Set([save, source, ...isInFolder ? [dirname(save)] : []])) {
		const pin = findPinAt(path);
		if (pin?.record.files.some(({name}) => isWithin(join(pin.kept, name), model))) {
			return pin;
		}
	}

	return undefined;
}

/** A copy and its original. `sha256` is the copy's, if that is known and need not be read again. */
export type FilePair = {copy: string; original: string; sha256?: string};

/** Whether each original is a file of its own with the same bytes as its copy, so that either could be deleted. */
export async function haveSameBytes(pairs: FilePair[], control: Control): Promise<boolean> {
	const toCompare = [];
	for (const pair of pairs) {
		const [copy, original] = [statOf(pair.copy), statOf(pair.original)];
		if (copy?.kind !== 'file' || original?.kind !== 'file' || copy.size !== original.size) {
			return false;
		}

		if (copy.identity !== original.identity) {
			toCompare.push(pair);
		} else if (realPath(pair.copy) === realPath(pair.original) || (copy.disk?.hardLinks ?? 1) < 2) {
			// The original is only another way to the copy, through a symbolic link or a mount.
			return false;
		}
	}

	const paths = toCompare.flatMap(({copy, original, sha256}) => sha256 === undefined ? [copy, original] : original);
	const digests = await sha256Of(paths, control);
	const digestAt = new Map(paths.map((path, index) => [path, digests[index]]));
	return toCompare.every(({copy, original, sha256}) => digestAt.get(original) === (sha256 ?? digestAt.get(copy)));
}
