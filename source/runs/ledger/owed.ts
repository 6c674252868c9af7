/**
The duties that a run's saves still have. They lie beside the finished ones, in the ledger's `duties` folder:

	ID.json               done                                                duties.ts
	owed/ID.json          owed, from the moment that a watcher saw the save
	owed/ID.failed.json   failed, and why
	claims/               running                                             claims.ts
	hooks/ID.log          what a hook printed, and beside it how it ended      hook-files.ts
	saves/IDENTITY.json   each save that a watcher with duties has seen, also after its rotation
*/
import path from 'node:path';
import process from 'node:process';
import pMap from 'p-map';
import * as v from 'valibot';
import {FileError, codeOf} from '../../core/errors.js';
import {statAsync} from '../../storage/async-files.js';
import {holdFolder, holdRecordName, ownerOfHolds} from '../retention/hold/place.js';
import type {Save} from '../save.js';
import {readClaims, watcherSubject} from './claims.js';
import {discard, readRecord, recordsIn, requireRecordsIn, stateDirectory, writeRecord} from './directory.js';
import {dutyId, dutySchema} from './duties.js';
import type {SaveIdentity} from './identity.js';
import type {Ledger} from './ledger.js';
import {openLedger} from './open.js';
import {verdictSchema} from './verdicts.js';

const owedSchema = v.object({
	duty: dutySchema,
	name: v.string(),
	identity: v.string(),
	writtenAt: v.number(),
	/** What people call it, such as `export`. */
	label: v.string(),
	/** Nothing is to be done yet. The save is only kept at hand, as an input of the next average is. */
	isReserve: v.boolean(),
	/** The user whose watcher recorded it. */
	user: v.optional(v.number()),
});

/** `isFinal`: it is tried again only if somebody asks for that. */
const failureSchema = v.object({message: v.string(), isFinal: v.boolean()});

export type DutyFailure = v.InferOutput<typeof failureSchema>;

export type OwedDuty = v.InferOutput<typeof owedSchema> & {id: string; failure?: DutyFailure};

const seenSchema = v.object({
	name: v.string(),
	identity: v.string(),
	writtenAt: v.number(),
	stamp: v.string(),
	verdict: v.optional(verdictSchema),
});

/** What is left to go by once a save has gone. */
export type SeenSave = v.InferOutput<typeof seenSchema>;

const recordsAtOnce = 8;

export class OwedDuties {
	private readonly ledger: Ledger;
	/** A record never changes, and a long backlog is asked for every few seconds. */
	private known = new Map<string, OwedDuty>();

	constructor(ledger: Ledger) {
		this.ledger = ledger;
	}

	/** Oldest save first. It throws if the folder cannot be listed. */
	async read(): Promise<OwedDuty[]> {
		const files = new Set(await requireRecordsIn(this.ledger.pathOf('duties', 'owed')));
		const ids = [...files].filter(file => !file.endsWith('.failed.json')).map(file => path.basename(file, '.json'));
		const found = await pMap(ids, async id => {
			const record = this.known.get(id) ?? await readRecord(this.fileOf(id), owedSchema);
			const failed = this.fileOf(`${id}.failed`);
			const failure = files.has(failed) ? await readRecord(failed, failureSchema) : undefined;
			return record && {...record, id, failure};
		}, {concurrency: recordsAtOnce});
		this.known = new Map(found.filter(owed => owed !== undefined).map(owed => [owed.id, owed]));
		return [...this.known.values()].toSorted((a, b) => a.writtenAt - b.writtenAt);
	}

	async add(owed: Omit<OwedDuty, 'id' | 'user' | 'failure'>): Promise<void> {
		await writeRecord(this.fileOf(dutyId(owed.identity, owed.duty)), {...owed, user: process.getuid?.()});
	}

	async failureOf(id: string): Promise<DutyFailure | undefined> {
		return readRecord(this.fileOf(`${id}.failed`), failureSchema);
	}

	async recordFailure(id: string, failure: DutyFailure): Promise<void> {
		await writeRecord(this.fileOf(`${id}.failed`), failure, {isPrecious: true});
	}

	async clearFailure(id: string): Promise<void> {
		await discard(this.fileOf(`${id}.failed`));
	}

	async remove(id: string): Promise<void> {
		await discard(this.fileOf(id));
		await this.clearFailure(id);
	}

	private fileOf(id: string): string {
		return this.ledger.pathOf('duties', `owed/${id}.json`);
	}
}

const seenFile = (ledger: Ledger, identity: SaveIdentity): string => ledger.pathOf('duties', `saves/${identity}.json`);

export async function recordSeenSave(ledger: Ledger, save: SeenSave): Promise<void> {
	await writeRecord(seenFile(ledger, save.identity), save);
}

export async function readSeenSave(ledger: Ledger, identity: SaveIdentity): Promise<SeenSave | undefined> {
	return readRecord(seenFile(ledger, identity), seenSchema);
}

export async function readSeenSaves(ledger: Ledger): Promise<SeenSave[]> {
	const files = await recordsIn(ledger.pathOf('duties', 'saves'));
	const saves = await pMap(files, async file => readRecord(file, seenSchema), {concurrency: recordsAtOnce});
	return saves.filter(save => save !== undefined);
}

/**
For prune. The function that it returns says why a save must stay for the sake of a duty.
A save that has a hold may go if the user has named it, or if it is only kept at hand.
*/
export async function whyDutiesKeep(root: string): Promise<(save: Save, isNamed: boolean) => string | undefined> {
	const ledger = await openLedger(root);
	// A watcher records a save as seen after its duties, so these are read in the opposite order.
	const claims = await readClaims(ledger);
	const isWatched = claims.some(({subject}) => subject.startsWith(watcherSubject));
	const seen = new Set(isWatched ? await recordsIn(ledger.pathOf('duties', 'saves')) : []);
	const owed = await new OwedDuties(ledger).read().catch((error: unknown) => {
		const message = `The duties in ${stateDirectory()} cannot be read (${codeOf(error)}), so nothing is deleted.`;
		throw new FileError('state-not-writable', message, {path: stateDirectory()});
	});
	const held = new Set(await pMap(new Set(owed.map(({identity}) => identity)), async identity => {
		const folder = holdFolder({root: ledger.root, identity, owner: ownerOfHolds()});
		return await statAsync(path.join(folder, holdRecordName)).catch(() => undefined) && identity;
	}, {concurrency: recordsAtOnce}));

	return ({name, kind, metadata, verdict}, isNamed) => {
		const duty = owed.find(({identity, isReserve, ...save}) =>
			save.name === name && identity === (metadata?.identity ?? identity)
			&& !(held.has(identity) && (isNamed || isReserve)));
		if (duty?.isReserve) {
			return `it is kept for the next ${duty.label}`;
		}

		const isWhole = metadata?.identity !== undefined && !metadata.problem && kind !== 'staging'
			&& verdict?.status !== 'incomplete';
		if (!duty && isWatched && isWhole && !isNamed && !seen.has(seenFile(ledger, metadata.identity!))) {
			return 'the watcher has yet to see which duties it has';
		}

		return duty && `its ${duty.label} ${duty.failure ? 'has failed, and is' : 'is'} still owed`;
	};
}
