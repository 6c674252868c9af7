// A conversion's staging directory with its journal: taken over from an interrupted run, or new.
import {Buffer} from 'node:buffer';
import {UserError, codeOf} from '../core/errors.js';
import {formatSize} from '../core/text.js';
import {tolerate} from '../core/tolerate.js';
import type {Control} from '../engine/control.js';
import {Journal} from '../engine/journal.js';
import {type Plan, fileTablesOf, planBytes} from '../engine/plan.js';
import {readsBackAsWritten} from '../engine/read-back.js';
import {capabilitiesOf} from '../storage/back-ends.js';
import {exists, statOf, syncAll} from '../storage/files.js';
import {
	type Staging, abandonedFor, createStaging, markAsKept, takeOverStaging,
} from '../storage/local/staging.js';
import {dirname, join} from '../storage/location.js';
import {withOpenFile} from '../storage/open-file.js';
import {outputDirectory} from '../storage/transaction.js';
import {tryCleanUp} from './clean-up.js';
import {
	type KeptWork, type WorkRecord, keptWorkIn, progressFileOf, readKeptWork, removeKeptWork, spaceTakenBy,
} from './kept-work.js';
import {fingerprint} from './parts/fingerprint.js';
import {ckptopVersion} from './parts/records.js';

/** `home` is where the staging directory goes, and `destination` is a real path. */
type Place = {home: string; destination: string};

export type RoomRequest = {
	dryRun?: boolean;
	/** False if the work is done in parts, which keep their own. */
	canContinue?: boolean;
	/** Other directories in which work may be kept. */
	otherHomes?: () => Promise<string[]>;
};

/** `kept` is the work to go on with. `notes` tell users of work that was removed. */
export type Room = {free: number; kept?: KeptWork; notes: string[]};

// The steps of a plan are the engine's own, and may change with any release.
const fingerprintOf = (plan: Plan): string => fingerprint([ckptopVersion, plan]);

/**
Finds the work that an interrupted run of this plan has kept, and removes other kept work that is of no use or whose
space is needed. `requireDisk` is the guard, which is told how many more bytes it may count on.
*/
export async function makeRoom(
	plan: Plan,
	{home, destination}: Place,
	{dryRun, canContinue, otherHomes}: RoomRequest,
	requireDisk: (held: number) => number,
): Promise<Room> {
	const found = await Promise.all(abandonedFor(home, destination).map(async staging => readKeptWork(staging)));
	const own = found.filter(work => work !== undefined);
	const usable = own.filter(work => canContinue && work.whyStale === undefined);
	const kept = usable.find(work => work.plan === fingerprintOf(plan));
	const isOther = (work: KeptWork): boolean => !own.some(({path}) => path === work.path);
	const beside = await keptWorkIn([home]);
	const unwanted = new Map([...own, ...beside.filter(work => isOther(work) && work.whyStale !== undefined)]
		.filter(work => work !== kept)
		.map(work => [work, work.whyStale ?? 'an input or an option has changed']));
	const counted = [kept ?? [], ...unwanted.keys()].flat();
	const spaces = await Promise.all(counted.map(async work => spaceTakenBy(work, home)));
	let held = spaces.reduce((sum, space) => sum + space, 0);

	// The oldest goes first, and none unless the output then fits.
	const isShortage = (error: unknown): boolean => codeOf(error) === 'not-enough-disk';
	const fits = (): boolean => tolerate(() => requireDisk(held), isShortage) !== undefined;
	const everywhere = fits() ? [] : await keptWorkIn([home, ...await otherHomes?.() ?? []]);
	for (const work of everywhere.filter(({path}) => !counted.some(each => each.path === path))) {
		// eslint-disable-next-line no-await-in-loop -- Each is looked at only if those before it are not enough.
		const space = fits() ? 0 : await spaceTakenBy(work, home);
		if (space > 0) {
			held += space;
			unwanted.set(work, 'its disk space is needed');
		}
	}

	const free = requireDisk(held) + held;
	const notes = await Promise.all([...dryRun ? [] : unwanted].map(async ([work, why]) => removeKeptWork(work, why)));
	return {free, kept, notes: notes.flat()};
}

export type WorkOrder = Place & Pick<WorkRecord, 'command' | 'sources'> & {
	kept?: KeptWork;
	onNote?: (message: string) => void;
	/** Called once there is work to keep, with the directory that holds the staging directory. */
	onKeep?: (home: string) => Promise<void>;
};

export type JournalledStaging = {staging: Staging; journal: Journal; isKept: boolean};

/** A journal is never used with any files but its own. */
export function stageWithJournal(plan: Plan, work: WorkOrder): JournalledStaging {
	const {home, destination, kept} = work;
	const earlier = kept && takeOverStaging(kept.path, destination);
	if (earlier) {
		const journal = tolerate(() => journalIn(earlier, plan, work).read());
		if (journal) {
			return {staging: earlier, journal, isKept: true};
		}

		tryCleanUp(earlier.discard);
		work.onNote?.(afreshNote(work));
	}

	const inputs = inputVersionsOf(plan);
	const staging = createStaging(home, destination);
	return {staging, journal: journalIn(staging, plan, work, inputs), isKept: false};
}

/** Reads back what earlier runs wrote, and tells users whether this run goes on from there or starts afresh. */
export async function isKeptWorkSound(
	journal: Journal,
	plan: Plan,
	work: WorkOrder,
	control: Control,
): Promise<boolean> {
	const {written, keptBytes} = journal;
	const isCovered = written.reduce((sum, {length}) => sum + length, 0) === keptBytes;
	const isSound = isCovered && await readsBackAsWritten(written, control);
	work.onNote?.(isSound ? `Continuing from kept work (${describeShare(keptBytes, plan)}).` : afreshNote(work));
	return isSound;
}

const afreshNote = ({command}: WorkOrder): string =>
	`What an interrupted ${command} had kept has since been damaged, so this one starts afresh.`;

/** Adds to the error with which an interrupted job ends. */
export function sayWhatIsKept(error: unknown, bytes: number, plan: Plan): void {
	if (error instanceof UserError) {
		error.message += ` The work is kept for a week (${describeShare(bytes, plan)}). Run the same command to go on.`;
		error.fields['kept_bytes'] = bytes;
	}
}

const describeShare = (bytes: number, plan: Plan): string =>
	`${formatSize(bytes)} of ${formatSize(planBytes(plan))} written`;

/** `inputs` are given for a new staging directory. A short job ends before its first save, and is spared all this. */
function journalIn({path}: Staging, plan: Plan, work: WorkOrder, inputs?: WorkRecord['inputs']): Journal {
	const directory = join(path, outputDirectory);
	let isFirst = true;
	return new Journal({
		file: join(path, 'journal'),
		directory,
		async onSave(bytes) {
			writeProgress(path, bytes);
			if (!isFirst) {
				return;
			}

			isFirst = false;
			// The journal does not wait for the state directory.
			void work.onKeep?.(dirname(path));
			if (inputs) {
				const parents = new Set(plan.outputs.map(({name}) => dirname(join(directory, name))));
				await syncAll([...parents].filter(parent => exists(parent)));
				await markAsKept(path, recordOf(plan, work, {inputs}));
			}
		},
	});
}

export function recordOf(plan: Plan, work: WorkOrder, facts: Pick<WorkRecord, 'inputs' | 'bucket'>): string {
	const {command, sources, destination} = work;
	const record = {command, sources, destination, total: planBytes(plan), plan: fingerprintOf(plan), ...facts};
	return JSON.stringify(record satisfies WorkRecord);
}

/** The file is overwritten in place, so that a kill never leaves it empty. */
export function writeProgress(staging: string, bytes: number): void {
	const progress = progressFileOf(staging);
	withOpenFile(progress, exists(progress) ? 'update' : 'create', file => {
		file.write(Buffer.from(String(bytes).padEnd(20)), 0);
	});
}

/** An object in a bucket needs no entry: the plan has its ETag, which proves its bytes. */
export function inputVersionsOf(plan: Plan): WorkRecord['inputs'] {
	const files = [...fileTablesOf(plan), ...plan.checkedWhole].flatMap(fileTable => fileTable.files);
	const local = files.filter(({path}) => !capabilitiesOf(path).hasContentVersions);
	return [...new Map(local.map(file => [file.path, file])).values()].map(({path, version}) => {
		const {changedNs, hardLinks = 0} = statOf(path)?.disk ?? {};
		return {path, version, changedNs: String(changedNs), hardLinks};
	});
}
