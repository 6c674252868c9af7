// Verifies a save, and stores the verdict in its run's ledger.
import {codeOf, labelOf, messageOf} from '../core/errors.js';
import type {Control} from '../engine/control.js';
import type {Verdict} from '../models/examine/verify.js';
import {exists, isFile, realPath} from '../storage/files.js';
import {basename, dirname, isWithin, join, relative, sep} from '../storage/location.js';
import {takeInventory} from '../saves/inventory.js';
import {parseSaveName} from '../saves/names.js';
import {locateCheckpoint} from '../saves/open.js';
import {saveAround} from '../saves/save.js';
import {whileReading} from './leases.js';
import {type DigestComparison, compareDigests} from './ledger/digests.js';
import {stateDirectory} from './ledger/directory.js';
import {type SaveIdentity, identify} from './ledger/identity.js';
import {type StoredVerdict, filesOf, readVerdict, writeVerdict} from './ledger/verdicts.js';

type Options = {key?: string; manifest?: string; quick?: boolean};

/** The path under which the verdict on what a user pointed at is stored. Undefined if no checkpoint is there. */
export function saveAt(source: string): string | undefined {
	const located = exists(source) ? locateCheckpoint(source) : undefined;
	// A forge repository leads to its newest manifest.
	if (!located || located.format === 'forge') {
		return located?.path;
	}

	// One rank's file, or verl's actor, leads to the save around it.
	const save = saveAround(located.path, source);
	if (!isWithin(save, source)) {
		return save;
	}

	// A run's directory leads to the save that its tracker file names.
	const [child = ''] = relative(source, save).split(sep);
	const isRun = parseSaveName(child).number !== undefined && parseSaveName(basename(source)).number === undefined;
	return isRun ? join(source, child) : source;
}

/** What an earlier verification found, if no file has changed since. */
export async function storedVerdict(source: string): Promise<StoredVerdict | undefined> {
	const save = saveAt(source);
	return save === undefined ? undefined : readVerdict(save, await stampOf(save));
}

/** Always reads the bytes. The verdict is stored only if it covers the whole save, and no file changed meanwhile. */
export async function verifyAndStore(source: string, options: Options, control: Control): Promise<Verdict> {
	// The engine is loaded only now, since most callers find a stored verdict.
	const {verifyWithDigests} = await import('../models/examine/digests.js');
	const {withPinChecked} = await import('./retention/pin/checksums.js');
	const isWhole = !options.quick && options.key === undefined && options.manifest === undefined;
	const save = isWhole ? saveAt(source) : undefined;
	const files = save === undefined ? undefined : await filesOf(save).catch(() => undefined);
	const identity = save === undefined ? undefined : identityOf(save);
	const startedAt = Date.now();
	const {verdict, comparison} = await whileReading([save ?? source], async () => {
		const {verdict: read, digests} = await verifyWithDigests(source, options, control);
		const compared = digests && await compareDigests(digests, identity, startedAt);
		const checked = await withPinChecked(source, read, options, control);
		return {verdict: withChangedFiles(checked, compared?.changed ?? []), comparison: compared};
	});
	if (save === undefined || !files || files.stamp !== await stampOf(save).catch(() => undefined)) {
		return verdict;
	}

	try {
		await writeVerdict(save, files, identity, verdict);
		// A damaged save may be put right from a copy that has the same times, so its bytes are no reference.
		if (verdict.status === 'ok') {
			await comparison?.recordNew();
		}

		return verdict;
	} catch (error) {
		const cause = codeOf(error) ?? messageOf(error);
		const warning = `The verdict could not be stored in ${stateDirectory()} (${cause}).`;
		return {...verdict, warnings: [...verdict.warnings, warning]};
	}
}

function withChangedFiles(verdict: Verdict, changed: DigestComparison['changed']): Verdict {
	if (changed.length === 0) {
		return verdict;
	}

	const base = isFile(verdict.path) ? dirname(verdict.path) : verdict.path;
	const problems = changed.map(({path, rank = null, verifiedAt}) => {
		const time = new Date(verifiedAt).toISOString();
		const message = `${labelOf(path)} has other bytes than when it was verified at ${time}, `
			+ 'under the same size and time. Restore it from a copy, or `touch` it if it was changed on purpose.';
		return {file: relative(base, path), tensor: null, message, rank};
	});
	const damaged = {...verdict, resumable: false, norm: null, signature: null, statistics: undefined};
	return verdict.status === 'ok' || verdict.status === 'non-finite'
		? {...damaged, status: 'corrupt', problems: [...problems, ...verdict.problems]}
		: {...damaged, problems: [...verdict.problems, ...problems]};
}

async function stampOf(save: string): Promise<string | undefined> {
	const files = await filesOf(save);
	return files?.stamp;
}

/** Whatever keeps it from being read is for the verification to report. */
function identityOf(save: string): SaveIdentity | undefined {
	try {
		const inventory = takeInventory(realPath(save));
		return inventory && identify(inventory);
	} catch {
		return undefined;
	}
}
